"""One person's browser. It notes all that no page may do, and the test fails on that at its end."""

import csv
import io
from pathlib import Path

from demo import TOKENS
from playwright.sync_api import Browser, ConsoleMessage, Dialog, Locator, Request, expect
from servers import PATIENCE_SECONDS, Site
from tools import AXE_SCRIPT

WIDE, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
SERIOUS_FINDINGS = """async options => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false, ...options });
    const serious = violations.filter(rule => ["serious", "critical"].includes(rule.impact));
    return serious.map(rule => `${rule.id}: ${rule.nodes[0].html} ${rule.nodes[0].failureSummary}`);
}"""
# The markup is the same in both looks, so the second takes only the rules that depend on colour and width.
RULES_OF_STYLE = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]

expect.set_options(timeout=1000 * PATIENCE_SECONDS)


class Visitor:
    def __init__(self, browser: Browser, site: Site, *, runs_scripts: bool = True) -> None:
        self.site, self.faults = site, list[str]()
        self.context = browser.new_context(
            viewport=WIDE,
            java_script_enabled=runs_scripts,
            timezone_id="Asia/Tokyo",
            permissions=["clipboard-read", "clipboard-write"],
        )
        self.page = self.context.new_page()
        self.page.on("console", self.note_message)
        self.page.on("pageerror", lambda error: self.faults.append(f"a script failed: {error}"))
        self.page.on("dialog", self.note_dialog)
        self.page.on("request", self.note_request)

    def note_message(self, message: ConsoleMessage) -> None:
        """Chromium reports a violation of the content security policy here. A page that is refused is no fault."""
        is_refused_page = "status of 4" in message.text and not message.location["url"].endswith(("css", "js", "svg"))
        if message.type == "error" and not is_refused_page:
            self.faults.append(f"{self.page.url}: {message.text}")

    def note_dialog(self, dialog: Dialog) -> None:
        self.faults.append(f"{self.page.url} ran a name as a script")
        dialog.dismiss()

    def note_request(self, request: Request) -> None:
        if not request.url.startswith((self.site.console, self.site.portal)):
            self.faults.append(f"{self.page.url} led outside its site, to {request.url}")

    def sign_in(self, role: str, address: str = "") -> "Visitor":
        self.page.goto(self.site.console + address)
        self.send("Sign in", {"Token": TOKENS[role]})
        return self

    def enter(self, link: str) -> "Visitor":
        self.page.goto(link)
        return self

    def enter_as(self, role: str, tenant: str) -> "Visitor":
        return self.enter(self.site.api("POST", "tenants", tenant, "portal-links", role=role)["url"])

    def follow(self, *texts: str) -> None:
        """Follows links, one after the other."""
        for text in texts:
            self.go_by(self.page.get_by_role("link", name=text, exact=True).first)

    def press(self, text: str, row: str | None = None) -> None:
        scope = self.page.get_by_role("row").filter(has_text=row) if row else self.page
        self.go_by(scope.get_by_role("button", name=text, exact=True))

    def go_by(self, control: Locator) -> None:
        with self.page.expect_event("load"):
            control.click()

    def send(self, button: str, fields: dict[str, str | bool]) -> None:
        """Fills in fields by their labels, and presses the button."""
        for label, value in fields.items():
            field = self.field(label)
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.locator("option").count():
                field.select_option(value)
            else:
                field.fill(value)
        self.press(button)

    def field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input, select, textarea"))

    def find_tenant(self, text: str) -> None:
        self.field("Find a tenant").fill(text)
        with self.page.expect_event("load"):
            self.field("Find a tenant").press("Enter")

    def text(self) -> str:
        return " ".join(self.page.locator("main").inner_text().split())

    def sees(self, *phrases: str) -> None:
        text = self.text()
        assert [phrase for phrase in phrases if phrase not in text] == [], text

    def sees_on_reload(self, phrase: str) -> bool:
        self.page.reload()
        return phrase in self.text()

    def controls(self) -> set[str]:
        """The text of all that looks like a button."""
        return set(self.page.locator("main .button").all_inner_texts())

    def secret(self) -> str:
        return self.page.locator("#secret").inner_text()

    def download(self, link: Locator) -> list[list[str]]:
        with self.page.expect_download() as download:
            link.click()
        return list(csv.reader(io.StringIO(Path(download.value.path()).read_text(encoding="utf-8-sig"))))

    def audit(self) -> None:
        """Has axe-core look at the page in light on a wide screen, and in dark on a phone, whose width it must fit."""
        self.page.evaluate(AXE_SCRIPT.read_text() + ";0")
        found = self.page.evaluate(SERIOUS_FINDINGS, {})
        self.page.emulate_media(color_scheme="dark")
        self.page.set_viewport_size(PHONE)
        found += self.page.evaluate(SERIOUS_FINDINGS, {"runOnly": RULES_OF_STYLE})
        if self.page.evaluate("document.documentElement.scrollWidth") > PHONE["width"]:
            found.append("it is wider than a phone")
        self.page.emulate_media(color_scheme="light")
        self.page.set_viewport_size(WIDE)
        self.faults += [f"{self.page.url}: {finding}" for finding in found]
