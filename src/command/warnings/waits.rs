//! A `wait` that cannot help, or that Envoy may cut short.

use tollgate_core::limit::{Algorithm, Millis, SECOND};
use tollgate_core::policy::{Cost, FieldPath, Limit, Policy, Problem};

use crate::waits::in_units;

/// Envoy's default `stream_idle_timeout`, which holds wherever `render envoy` has not written the routes.
const IDLE_TIMEOUT: Millis = 300 * SECOND;
/// A wait for a window's end that helps in less than one part in this many of the window is taken for a mistake.
const SHARE_OF_WINDOW: Millis = 100;

pub fn warnings(policy: &Policy) -> Vec<Problem> {
    let limits = FieldPath::default().field("limits");
    let problem = |limit: &Limit| {
        Some(Problem {
            cause: doubt(limit, limit.wait?)?,
            path: limits.index(limit.position).field("wait"),
        })
    };
    policy.limits.iter().filter_map(|it| problem(it)).collect()
}

fn doubt(limit: &Limit, wait: Millis) -> Option<String> {
    let length = limit.window.length_at(0);
    let is_only_checked = limit
        .cost
        .of_response()
        .is_some_and(|cost| cost.reserve.is_none())
        && limit.cost.measure().is_none();
    Some(match limit.algorithm {
        _ if limit.shadow => {
            "holds no request in shadow mode, so those that would wait count as refused; `tollgate replay` shows the waits of the enforced limit".into()
        }
        _ if wait >= IDLE_TIMEOUT => {
            "is as long as Envoy's default `stream_idle_timeout`, which would end the wait with a 408; write 4m, unless your routes have a longer idle timeout, as those of `render envoy` do".into()
        }
        _ if is_only_checked => {
            "lets all who wait go on together, since none takes anything before its response; give the cost a `reserve`".into()
        }
        Algorithm::FixedWindow if limit.is_foreseeable() && wait * SHARE_OF_WINDOW < length => {
            format!(
                "helps only in the last {} of each window, since a fixed window makes no room before its end; `algorithm: token_bucket` spreads requests out",
                in_units(wait)
            )
        }
        Algorithm::TokenBucket | Algorithm::SlidingWindow if limit.is_foreseeable() => {
            let needed = time_for_one_request(limit).filter(|needed| *needed > wait)?;
            format!(
                "is shorter than the {} in which the limit makes room for one request, so no burst can wait it out",
                in_units(needed)
            )
        }
        _ => return None,
    })
}

/// At the most generous of its plans. `None` if that depends on the request or on a grant.
fn time_for_one_request(limit: &Limit) -> Option<Millis> {
    let Cost::Fixed(cost) = limit.cost else {
        return None;
    };
    let plans = limit.plans.keys().map(|plan| Some(plan.as_slice()));
    let rates = plans
        .chain([None])
        .filter_map(|plan| limit.rate(plan, None, None));
    let most = rates
        .map(|rate| rate.limit)
        .max()
        .filter(|most| *most > 0)?;
    Some(limit.window.length_at(0).checked_mul(cost)?.div_ceil(most))
}
