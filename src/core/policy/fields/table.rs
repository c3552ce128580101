//! Every field of a policy, by section.

use super::shape::Shape::{
    ByCode, Choice, Either, Flag, List, Map, Number, Object, Pattern, Scalar, Text, TextUpTo, UpTo,
};
use super::shape::{Field, Presence, Section, Shape, sections};
use crate::limit::MAX_AMOUNT;

/// A whole policy.
pub const POLICY: Shape = Object(&[policy::SECTION]);

/// The most entries of `llm.models`.
pub const MAX_MODELS: usize = 10_000;

const NAME: Shape = Pattern("^[A-Za-z0-9._-]{1,64}$");
const DURATION: Shape = Pattern("^[0-9]+ *(ms|s|m|h|d)$");
const MONEY: Shape = Pattern("^[0-9]+([.][0-9]{1,2})? *[A-Z]{3}$");
const PRICE: Shape = Pattern("^[0-9]+([.][0-9]{1,6})? *[A-Z]{3}$");
const UNIT_PRICE: Shape = Pattern("^[0-9]+([.][0-9]{1,12})? *[A-Z]{3}$");
const MESSAGE: Shape = TextUpTo(1024);
const AMOUNT: Shape = Number(0, MAX_AMOUNT);
const ALLOWANCE: Shape = Either(&[AMOUNT, MONEY, Choice(&["unlimited"])]);
const AMOUNTS: Shape = Map(&Either(&[Shape::Decimal(0.0, MAX_AMOUNT as f64), MONEY]));
const ON_FAILURE: Shape = Choice(&["deny", "allow"]);
const RULES: Shape = List(0, &Object(&[rule::SECTION]));
const PARTIAL: Shape = Object(&[partial::SECTION]);
const VALUES: Shape = List(1, &Either(&[Scalar, PARTIAL]));

sections! {
    /// The top of a policy.
    policy {
        required {
            "limits": UpTo(1000, &List(1, &Object(&[limit::SECTION]))),
        }
        optional {
            "$schema": Text,
            /// Proxies with the same name and store share counters.
            "name": NAME,
            /// Where the counters live. Default: local.
            "store": Object(&[store::SECTION]),
            /// Whether a request with no verdict gets 503 or passes. Default: deny.
            "on_store_failure": ON_FAILURE,
            /// An attribute's name to its sources. The first one present wins.
            "identity": Map(&List(1, &Object(&[source::SECTION]))),
            /// IPv6 addresses with this prefix in common share a counter. Default: 64.
            "ipv6_prefix": Number(1, 128),
            /// Which keys exist, and whose they are.
            "directory": Object(&[directory::SECTION]),
            /// An attribute's name to the header that tells it to the upstream.
            "forward": Map(&Text),
            /// Requests that no limit applies to.
            "exempt": RULES,
            /// Language models.
            "llm": Object(&[llm::SECTION]),
            /// The largest body that is read for a limit. Default: 8MiB.
            "max_request_body": Pattern("^[0-9]+ *(KiB|MiB)$"),
            /// How replies look.
            "response": Object(&[response::SECTION]),
            /// Keeps each tenant's latest calls and refusals in Redis for this long.
            "journal": Either(&[DURATION, Object(&[journal::SECTION])]),
        }
    }

    /// The long form of `journal`.
    journal {
        optional {
            /// How long an entry is kept. Default: 7d.
            "keep": DURATION,
            /// How many of a tenant's latest calls are kept, and how many entries of its refusals. Default: 1000.
            "per_tenant": Number(1, 1_000_000),
        }
    }

    /// One entry of `limits`.
    limit {
        required {
            "name": NAME,
            /// One counter for each combination of these attributes.
            "per": List(0, &Text),
        }
        optional {
            /// The name that the limit first had. It keeps all that is stored under that.
            "renamed_from": NAME,
            /// Shown in error bodies. Default: the name.
            "scope": Text,
            /// For a request that lacks an attribute in `per`. Default: caller, whose key or address stands in.
            "if_missing": Choice(&["caller", "refuse", "skip"]),
            /// Default: every request.
            "match": RULES,
            "except": RULES,
            /// Default: fixed_window.
            "algorithm": Choice(&["fixed_window", "token_bucket", "sliding_window", "concurrency", "balance"]),
            /// How much each window admits.
            "limit": ALLOWANCE,
            "window": Either(&[DURATION, Choice(&["day", "week", "month", "year"])]),
            /// For a calendar's window, as in Europe/Berlin. Default: UTC.
            "time_zone": Text,
            /// An attribute that carries the day on which a month begins.
            "billing_day_from": Text,
            /// How long a dead proxy's slots, holds, or reservations on a window of a day or more last. Default: 30s.
            "lease": DURATION,
            /// A token bucket's capacity. Default: the limit.
            "burst": Either(&[Number(1, MAX_AMOUNT), MONEY]),
            /// How long a worker may hold tokens that it takes ahead for a busy caller.
            "prepay": DURATION,
            /// How long a request that does not fit may wait for room, in place of being refused.
            "wait": DURATION,
            /// A plan's name to its limit.
            "plans": Map(&ALLOWANCE),
            /// An attribute that carries a cap.
            "cap_from": Text,
            /// An attribute that carries a grant.
            "grant_from": Text,
            /// What a request costs. Default: 1.
            "cost": Either(&[
                Number(1, MAX_AMOUNT),
                Choice(&["tokens", "input_tokens", "output_tokens", "money"]),
                Object(&[cost::SECTION]),
            ]),
            /// Charge only responses with such a status.
            "counts": Object(&[counts::SECTION]),
            /// With counts: what is refused once the limit is spent. Default: counted.
            "refuses": Choice(&["counted", "all"]),
            /// A shadow limit counts and reports, but never refuses.
            "mode": Choice(&["enforce", "shadow"]),
            /// Default: the policy's.
            "on_store_failure": ON_FAILURE,
            /// How long to keep hourly totals.
            "history": DURATION,
            /// Make a notice when a caller's use reaches each share, as in 80%, or a balance falls to each amount.
            "notify": UpTo(10, &List(1, &Either(&[Pattern("^(100|[1-9][0-9]?) ?%$"), AMOUNT, MONEY]))),
            /// With {limit}, {window}, {retry_after}, {requested} and {remaining} as placeholders.
            "message": MESSAGE,
            /// Of its refusals: 429, 402 or 403. Default: 429.
            "status": Either(&[Number(429, 429), Number(402, 403)]),
            /// The error code of its refusals. Default: rate_limited.
            "code": NAME,
            /// Report in X-RateLimit-Limit-SUFFIX and its kin.
            "header_suffix": Text,
            /// Leave it out of the headers and the usage path, unless it refuses.
            "hidden": Flag,
        }
    }

    /// A limit's `cost`, where that is an object.
    cost {
        one_of {
            "attribute": Text,
            /// Rules with costs. The dearest that holds is charged.
            "by": List(1, &Object(&[rule::SECTION, rule_cost::SECTION])),
            "response_header": Text,
            /// Fields of a JSON body or of server-sent events, to add up.
            "response_body": List(1, &Either(&[Text, List(1, &Text)])),
            "response_trailer": Text,
            "response_metadata": List(2, &Text),
        }
        optional {
            "default": AMOUNT,
            /// Charged before the request, and settled afterwards.
            "reserve": Number(1, MAX_AMOUNT),
        }
    }

    /// What a rule in `cost.by` has besides a rule's fields.
    rule_cost {
        required {
            "cost": AMOUNT,
        }
    }

    /// A limit's `counts`.
    counts {
        required {
            "status": List(1, &Either(&[Number(100, 599), Pattern("^[1-5][xX][xX]$")])),
        }
    }

    /// One entry of `match`, `except`, `exempt`, `directory.required` or `directory.anonymous`.
    rule {
        optional {
            /// Names, or read (GET, HEAD, OPTIONS) or write (all others).
            "methods": List(1, &Text),
            /// As in /a/{id}/b or /a/**.
            "paths": List(1, &Either(&[Pattern("^/"), PARTIAL])),
            "hosts": List(1, &Either(&[Text, PARTIAL])),
            /// Names of Envoy's routes.
            "routes": VALUES,
            /// CIDR ranges.
            "addresses": List(1, &Text),
            "headers": Map(&VALUES),
            "attributes": Map(&VALUES),
        }
    }

    /// A value that is not compared whole.
    partial {
        one_of {
            "prefix": Text,
            "suffix": Text,
            /// It must match the whole value.
            "regex": Text,
        }
    }

    /// One source of an attribute in `identity`.
    source {
        one_of {
            /// A header that holds `Bearer KEY`.
            "bearer": Text,
            "header": Text,
            "query": Text,
            "cookie": Text,
            /// A {name} in a limit's paths.
            "path_param": NAME,
            /// A namespace of dynamic metadata, then keys.
            "metadata": List(2, &Text),
            /// A header that holds HTTP Basic.
            "basic_user": Text,
            /// A header that holds HTTP Basic.
            "basic_password": Text,
            /// One of Envoy's attributes, as in connection.uri_san_peer_certificate.
            "envoy": Either(&[Text, List(2, &Text)]),
            /// A field of a JSON body or a form, as in params.name.
            "body": Text,
            /// An attribute in the key's record, or else in its tenant's.
            "record": NAME,
        }
        optional {
            "lowercase": Flag,
            /// An earlier filter or the upstream vouches for this part of the request.
            "trusted": Flag,
            /// Its values are no secret, and appear by name in `top`, the export and notices.
            "shown": Flag,
        }
    }

    /// `directory`.
    directory {
        one_of {
            "static": Object(&[static_directory::SECTION]),
            "redis": Object(&[redis_directory::SECTION]),
        }
        optional {
            /// Requests that may come with no key. They are counted as each limit's if_missing says.
            "anonymous": RULES,
            /// Requests that need a valid key whichever limits match.
            "required": Either(&[Choice(&["all"]), List(1, &Object(&[rule::SECTION]))]),
        }
    }

    /// `directory.static`.
    static_directory {
        required {
            "keys": List(0, &Object(&[static_key::SECTION, key_record::SECTION])),
        }
        optional {
            "tenants": Map(&Object(&[tenant_record::SECTION])),
        }
    }

    /// What a key in `directory.static` has besides its record.
    static_key {
        required {
            /// The SHA-256 of the key.
            "sha256": Pattern("^[0-9a-fA-F]{64}$"),
        }
    }

    /// A key's record, in either directory.
    key_record {
        required {
            /// The counter follows the tenant and this id.
            "id": Text,
            "tenant": Text,
        }
        optional {
            "revoked": Flag,
            /// What the key may be used for. Default: anything.
            "allow": Object(&[allow::SECTION]),
            /// Values for the sources `{record: NAME}`.
            "attributes": Map(&Text),
            /// A limit's name to a number. A cap can only lower a limit.
            "caps": AMOUNTS,
            /// A limit's name to a number. A grant can raise a limit.
            "grants": AMOUNTS,
        }
    }

    /// A key's `allow`.
    allow {
        optional {
            /// Addresses or CIDR ranges.
            "address": List(1, &Text),
            /// Names, or read (GET, HEAD, OPTIONS) or write (all others).
            "method": List(1, &Text),
            /// As in /a/{id}/b or /a/**.
            "path": List(1, &Pattern("^/")),
            /// Entries of `llm.models`, or without those the names that clients send.
            "model": List(1, &Text),
        }
    }

    /// A tenant's record, in either directory.
    tenant_record {
        optional {
            "plan": Text,
            /// The day on which the tenant's month windows begin.
            "billing_day": Number(1, 31),
            /// Lowers each cost in money, as in 20%.
            "discount": Pattern("^[0-9]{1,2}([.][0-9]{1,2})? *%$"),
            /// Values for the sources `{record: NAME}`, where the key has none.
            "attributes": Map(&Text),
            /// A limit's name to a number. A cap can only lower a limit.
            "caps": AMOUNTS,
            /// A limit's name to a number. A grant can raise a limit.
            "grants": AMOUNTS,
        }
    }

    /// `directory.redis`.
    redis_directory {
        optional {
            /// How long a worker trusts a record. Default: 5s.
            "cache": DURATION,
            /// Keys that a worker caches. Default: 100000.
            "max_cached": Number(1000, 2_000_000),
            /// How long past `cache` a record is trusted while the store fails.
            "stale": DURATION,
            /// Check no keys: `identity` names the tenant, and its record has the rest.
            "only": Choice(&["tenants"]),
        }
    }

    /// `store`.
    store {
        one_of {
            "local": Object(&[local_store::SECTION]),
            "redis": Object(&[redis_store::SECTION]),
        }
    }

    /// `store.local`.
    local_store {
        optional {
            /// Live counters held before the store fails. Default: 100000.
            "max_counters": Number(1, 10_000_000),
        }
    }

    /// `store.redis`.
    redis_store {
        optional {
            /// The Envoy cluster that leads to the bridge. Default: tollgate.
            "cluster": Text,
            /// The longest that a request waits for its verdict. Default: 250ms.
            "timeout": DURATION,
            /// True for Redis Cluster.
            "sharded": Flag,
        }
    }

    /// `response`.
    response {
        optional {
            /// Default: x-ratelimit alone.
            "headers": List(0, &Choice(&["x-ratelimit", "ietf"])),
            /// Default: flat.
            "body": Choice(&["flat", "nested", "problem", "openai", "anthropic", "mcp"]),
            /// A link in error bodies, with {code} as a placeholder.
            "docs": MESSAGE,
            /// An error code to its text.
            "messages": ByCode(&MESSAGE),
            /// Origins whose scripts may read Tollgate's own replies.
            "cors": Object(&[cors::SECTION]),
            /// Default: x-ratelimit.
            "header_prefix": Text,
            /// A Unix time, or seconds from now. Default: unix.
            "reset": Choice(&["unix", "seconds"]),
            /// Where Tollgate itself tells a caller its usage.
            "usage_path": Pattern("^/"),
        }
    }

    /// `response.cors`.
    cors {
        required {
            "origins": List(1, &Text),
        }
        optional {
            "credentials": Flag,
        }
    }

    /// `llm`.
    llm {
        optional {
            /// The models that may be called.
            "models": UpTo(MAX_MODELS, &Map(&Object(&[model::SECTION, token_prices::SECTION]))),
            /// The output that is reserved for a call which sets no maximum. Default: 4096.
            "default_output": Number(1, 10_000_000),
            /// The tokens that each second costs a client who leaves before any output. Default: 50.
            "output_rate": Number(0, 10_000_000),
            /// Whether a call's maximum may be lowered to what is left of a limit. Default: true.
            "lower_max_tokens": Flag,
        }
    }

    /// One entry of `llm.models`.
    model {
        optional {
            /// What else clients may call it.
            "names": VALUES,
            /// The prices of a call with more than so many tokens of input.
            "above": UpTo(8, &Map(&Object(&[token_prices::SECTION]))),
            /// What each service tier multiplies the prices of tokens by.
            "tiers": UpTo(16, &Map(&Shape::Decimal(0.0, 1000.0))),
            /// The price of one of each unit.
            "each": Object(&[each::SECTION]),
            /// False for a server that refuses stream_options. Default: true.
            "ask_for_usage": Flag,
        }
    }

    /// The prices of a million tokens.
    token_prices {
        optional {
            "input": PRICE,
            /// Default: input.
            "output": PRICE,
            /// Default: input.
            "cached_input": PRICE,
            /// Default: input.
            "cache_write": PRICE,
            /// Default: twice input.
            "cache_write_1h": PRICE,
            /// Default: input.
            "image_input": PRICE,
            /// Default: input.
            "video_input": PRICE,
            /// Default: cached_input.
            "cached_audio_input": PRICE,
            /// Default: cached_input.
            "cached_image_input": PRICE,
            "audio_input": PRICE,
            "audio_output": PRICE,
            "image_output": PRICE,
        }
    }

    /// What a model sells by the piece.
    each {
        optional {
            "call": UNIT_PRICE,
            "image": UNIT_PRICE,
            "character": UNIT_PRICE,
            "second": UNIT_PRICE,
            "web_search": UNIT_PRICE,
            "file_search": UNIT_PRICE,
            "maps_search": UNIT_PRICE,
            "x_search": UNIT_PRICE,
            "code_interpreter": UNIT_PRICE,
            "code_execution": UNIT_PRICE,
            "other_tool": UNIT_PRICE,
        }
    }
}
