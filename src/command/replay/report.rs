//! What a replay found.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tollgate_core::limit::Millis;
use tollgate_core::policy::Policy;
use tollgate_operations::time::utc;

use crate::output::{count, table};
use crate::waits::Waits;

/// Refused callers that are told apart, over all limits. Further ones count in the totals only.
const MAX_CALLERS: usize = 100_000;

/// What is said if [`Report::unread_directory`] holds.
pub const UNREAD_DIRECTORY: &str = "the plans, caps and grants in the Redis directory were not read, so the refusals may be wrong; add --redis URL";

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub requests: u64,
    pub refused: u64,
    /// Requests that would have waited, and then gone on.
    pub delayed: u64,
    /// Turned away for their key or their form, by error code.
    pub rejected: BTreeMap<&'static str, u64>,
    pub unreadable_lines: u64,
    pub first_unreadable: Option<String>,
    /// How many lines had each fault, and the first of them.
    unreadable: BTreeMap<String, Unreadable>,
    /// Requests that a sidecar's workload made, which no limit applies to.
    pub outbound_lines: u64,
    /// The policy keeps its records in Redis, and no Redis was given.
    pub unread_directory: bool,
    pub limits: Vec<LimitReport>,
    #[serde(skip)]
    callers_told_apart: usize,
}

#[derive(Serialize)]
struct Unreadable {
    lines: u64,
    first: u64,
}

#[derive(Default, Serialize)]
pub struct LimitReport {
    /// A log does not say what was paid in, so a balance never runs out.
    #[serde(skip)]
    is_balance: bool,
    name: String,
    shadow: bool,
    pub applied: u64,
    refused: u64,
    /// Requests for which the log lacked an attribute, by its name.
    pub lacked: BTreeMap<String, u64>,
    /// Only for a limit with `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Waits>,
    callers: Vec<Caller>,
    #[serde(skip)]
    tally: HashMap<String, (u64, Millis)>,
}

#[derive(Serialize)]
struct Caller {
    caller: String,
    refused: u64,
    first: String,
}

impl Report {
    pub fn new(policy: &Policy) -> Self {
        let limits = policy.limits.iter().map(|limit| LimitReport {
            name: limit.name.clone(),
            shadow: limit.shadow,
            is_balance: limit.is_balance(),
            waits: limit.wait.filter(|_| !limit.shadow).map(Waits::new),
            ..Default::default()
        });
        Self {
            limits: limits.collect(),
            ..Self::default()
        }
    }

    pub fn count_unreadable(&mut self, number: u64, cause: String) {
        self.unreadable_lines += 1;
        self.first_unreadable
            .get_or_insert_with(|| format!("line {number}: {cause}"));
        self.unreadable
            .entry(cause)
            .or_insert(Unreadable {
                lines: 0,
                first: number,
            })
            .lines += 1;
    }

    /// `limit` is the position of the limit that refused.
    pub fn count_refusal(&mut self, limit: usize, caller: String, time: Millis) {
        let limit = &mut self.limits[limit];
        limit.refused += 1;
        if let Some((refused, _)) = limit.tally.get_mut(&caller) {
            *refused += 1;
        } else if self.callers_told_apart < MAX_CALLERS {
            self.callers_told_apart += 1;
            limit.tally.insert(caller, (1, time));
        }
    }

    pub fn keep_top_callers(&mut self, top: usize) {
        for limit in &mut self.limits {
            let mut callers: Vec<_> = limit
                .tally
                .drain()
                .map(|(caller, (refused, first))| (Reverse(refused), caller, first))
                .collect();
            callers.sort_unstable();
            limit.callers = callers
                .into_iter()
                .take(top)
                .map(|(Reverse(refused), caller, first)| Caller {
                    caller,
                    refused,
                    first: utc(first / 1000 * 1000),
                })
                .collect();
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "Replayed {}: {} would have been refused by a limit.",
            count(self.requests, "request"),
            self.refused
        )];
        if self.limits.iter().any(|limit| limit.waits.is_some()) {
            lines.push(format!(
                "{} would have waited, and then gone on.",
                self.delayed
            ));
        }
        if self.unread_directory {
            lines.push(format!("But {UNREAD_DIRECTORY}."));
        }
        lines.extend(
            self.rejected
                .iter()
                .map(|(code, requests)| format!("Another {requests} would have got `{code}`.")),
        );
        for (
            cause,
            Unreadable {
                lines: number,
                first,
            },
        ) in &self.unreadable
        {
            lines.push(format!(
                "Skipped {}; the first is line {first}: {cause}.",
                count(*number, "unreadable line")
            ));
        }
        if self.outbound_lines > 0 {
            lines.push(format!(
                "Left out {}. For a gateway's log, add --gateway.",
                count(self.outbound_lines, "outbound request")
            ));
        }
        lines.push(String::new());
        let name = |limit: &LimitReport| {
            if limit.shadow {
                format!("{} (shadow)", limit.name)
            } else if limit.is_balance {
                format!("{} (with credit enough)", limit.name)
            } else {
                limit.name.clone()
            }
        };
        lines.extend(table(
            ["LIMIT", "APPLIED", "REFUSED"],
            self.limits.iter().map(|limit| {
                [
                    name(limit),
                    limit.applied.to_string(),
                    limit.refused.to_string(),
                ]
            }),
        ));
        let waits = self.limits.iter();
        let waits: Vec<_> = waits
            .filter_map(|limit| Some(limit.waits.as_ref()?.row(name(limit))))
            .collect();
        if !waits.is_empty() {
            lines.push(String::new());
            lines.extend(table(Waits::COLUMNS, waits));
        }
        if self.limits.iter().any(|limit| !limit.callers.is_empty()) {
            let callers = self.limits.iter().flat_map(|limit| {
                limit.callers.iter().map(move |caller| {
                    [
                        name(limit),
                        caller.caller.clone(),
                        caller.refused.to_string(),
                        caller.first.clone(),
                    ]
                })
            });
            lines.push(String::new());
            lines.extend(table(["LIMIT", "CALLER", "REFUSED", "FIRST"], callers));
        }
        let lacked = self.limits.iter().flat_map(|limit| {
            limit.lacked.iter().map(|(attribute, requests)| {
                format!(
                    "{}: the log lacked `{attribute}` for {}.",
                    limit.name,
                    count(*requests, "request")
                )
            })
        });
        let lacked: Vec<_> = lacked.collect();
        lines.extend((!lacked.is_empty()).then(String::new));
        lines.extend(lacked);
        lines
    }
}
