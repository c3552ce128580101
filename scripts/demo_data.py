"""The demo's tenants, and a week of their use. All of it is made up.

Records and payments go through the admin API. The past cannot, so it is written as `docs/storage.md` describes.
"""

import math
import random
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

# Calls the admin API with a method and a path, and a body.
Api = Callable[[str, object], Any]
Command = tuple[str | bytes | int, ...]

HOURS = 7 * 24
MILLIONTHS = 1_000_000
# As in demo.yaml: what a token of input and one of output cost, and what each plan includes, in millionths of a dollar.
PRICES = {"large": (3.0, 15.0), "small": (0.1, 0.4)}
INCLUDED = {"pro": 25 * MILLIONTHS, None: 0}


@dataclass(frozen=True)
class Key:
    id: str
    model: str
    calls_an_hour: int
    team: str | None = None
    # The hour of the day, in UTC, at which it is busiest.
    peak: int = 14
    # A cap on its requests in a minute, which the demo's traffic exceeds.
    cap: int | None = None
    # Its budget is set so that it has used this share.
    share_of_budget: float | None = None


@dataclass(frozen=True)
class Tenant:
    name: str
    plan: str | None
    credit_left: int
    keys: tuple[Key, ...]
    share_of_budget: float | None = None


TENANTS = (
    Tenant(
        "acme",
        "pro",
        240,
        (
            Key("web", "large", 70, "product"),
            Key("search", "small", 420, "search", peak=16),
            Key("helpdesk", "large", 45, "support", peak=10, share_of_budget=0.86),
            Key("nightly-sync", "large", 20, "search", peak=2, cap=3),
        ),
    ),
    Tenant("contoso", "pro", 410, (Key("app", "large", 55), Key("staging", "small", 30))),
    Tenant("fabrikam", None, 4, (Key("app", "large", 16, peak=8),)),
    Tenant("globex", "pro", 95, (Key("app", "large", 120, peak=19), Key("mobile", "small", 300)), 0.94),
    Tenant("initech", None, 0, (Key("reports", "large", 12),)),
    Tenant("northwind", "pro", 130, (Key("orders", "small", 240, peak=11), Key("catalog", "large", 30)), 0.81),
    Tenant("tailspin", None, 18, (Key("prototype", "small", 25),)),
    Tenant("wingtip", None, 0, ()),
)


class Past:
    """One tenant's last week. Its month began before that, so all of the week is in one bill."""

    def __init__(self, tenant: Tenant, now: datetime) -> None:
        self.tenant, self.now = tenant, now
        self.today = now.replace(hour=0, minute=0, second=0, microsecond=0)
        began = self.today - timedelta(days=8)
        self.month_start = began.replace(day=min(began.day, 28))
        self.month_end = (self.month_start.replace(day=1) + timedelta(days=32)).replace(day=self.month_start.day)
        # By the end of a counter's name, what was used in each hour since the epoch.
        self.histories: dict[str, Counter[int]] = defaultdict(Counter)
        for key in tenant.keys:
            self.make_up_use(key)
        self.included = min(INCLUDED[tenant.plan], self.total("credit=USD"))
        self.from_credit = self.total("credit=USD") - self.included

    def make_up_use(self, key: Key) -> None:
        chance, this_hour = random.Random(f"{self.tenant.name} {key.id}"), int(self.now.timestamp()) // 3600
        for hour in range(this_hour - HOURS, this_hour):
            daylight = 1 + 0.8 * math.cos((hour - key.peak) * math.tau / 24)
            is_weekend = datetime.fromtimestamp(3600 * hour, timezone.utc).weekday() >= 5
            calls = round(key.calls_an_hour * daylight * (0.45 if is_weekend else 1) * chance.uniform(0.7, 1.3))
            tokens = (calls * chance.randint(900, 1500), calls * chance.randint(250, 450))
            cost = round(sum(count * price for count, price in zip(tokens, PRICES[key.model], strict=True)))
            used = {f"requests:{key.id}": calls, f"tokens:{key.model}": sum(tokens)}
            used |= {"budget=USD": cost, "credit=USD": cost, f"key-budget=USD:{key.id}": cost}
            used |= {f"team-budget=USD:{key.team}": cost} if key.team else {}
            for counter, amount in used.items():
                self.histories[counter] += {hour: amount}

    def total(self, counter: str) -> int:
        return sum(self.histories.get(counter, Counter()).values())

    def budget(self, counter: str, share: float) -> int:
        """In dollars, the budget of which the counter has used this share."""
        return math.floor(self.total(counter) / share / MILLIONTHS)

    def add_records(self, api: Api) -> dict[str, str]:
        """Adds the tenant with its keys and its credit. Returns the keys' secrets by their ids."""
        tenant, path, secrets = self.tenant, f"/v1/tenants/{self.tenant.name}", {}
        grants = {"budget": self.budget("budget=USD", tenant.share_of_budget)} if tenant.share_of_budget else {}
        api(f"PUT {path}", {"plan": tenant.plan, "billingDay": self.month_start.day, "grants": grants})
        for key in tenant.keys:
            attributes = {"team": key.team} if key.team else {}
            secrets[key.id] = api(f"POST {path}/keys", {"id": key.id, "attributes": attributes})["secret"]
            caps = {"requests": key.cap} if key.cap else {}
            if key.share_of_budget:
                caps["key-budget"] = self.budget(f"key-budget=USD:{key.id}", key.share_of_budget)
            if caps:
                api(f"PATCH {path}/keys/{key.id}", {"caps": caps})
        if self.paid():
            api(f"PUT {path}/credits/first-payment", {"amount": self.paid()})
        return secrets

    def paid(self) -> int:
        """In dollars. It is rounded down, so a tenant with no credit left is a little in debt."""
        return self.from_credit // MILLIONTHS + self.tenant.credit_left

    def commands(self) -> Iterator[Command]:
        """What gives Redis the histories, and the counters and the balance that go with them."""
        start = f"tg1:demo:{{{self.tenant.name}}}:"
        for counter, hours in self.histories.items():
            yield ("HSET", f"{start}{counter}/h", *(part for entry in hours.items() for part in entry))
            yield ("ZADD", "tg1:demo:histories:{3560}", 0, f"{start}{counter}/h")
            if "budget" in counter:
                yield self.fixed_window(start + counter, self.total(counter), self.month_end)
            elif counter.startswith("tokens"):
                today = sum(used for hour, used in hours.items() if 3600 * hour >= self.today.timestamp())
                yield self.fixed_window(start + counter, today, self.today + timedelta(days=1))
        if self.paid():
            booked = f"{self.paid() * MILLIONTHS} {millis(self.month_start + timedelta(hours=9))}"
            yield ("HSET", f"{start}credit=USD/e", "first-payment", booked)
            included = f"{self.included} {millis(self.month_end)}"
            used = ("used", self.from_credit, "included", included, "all_included", self.included)
            yield ("HSET", f"{start}credit=USD/c", *used)

    def fixed_window(self, name: str, used: int, end: datetime) -> Command:
        fields = (struct.pack("<Q", number)[:6] for number in (millis(self.now), used, int(end.timestamp())))
        return ("SET", name, b"\x01" + b"".join(fields), "PX", millis(end) - millis(self.now))


def millis(time: datetime) -> int:
    return int(time.timestamp() * 1000)
