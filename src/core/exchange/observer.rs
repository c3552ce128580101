//! Who is told what exchanges decide: the metrics in Envoy, and a report in a command.

use crate::charge::Debt;
use crate::classify::Matcher;
use crate::journal::Shortage;
use crate::limit::Millis;
use crate::policy::{Attribute, Code, Limit};
use crate::store::{Failure, Standing, StreamId};

/// Hears of each decision as it is made.
pub trait Observer {
    /// The caller is known as well as it will be, and limits are about to be applied.
    fn classified(&mut self, _request: &Matcher) {}

    /// A limit admitted or refused a request.
    fn decided(&mut self, _standing: &Standing) {}

    /// A limit had room for a request that another refused.
    fn had_room(&mut self, _standing: &Standing) {}

    /// A limit matched, but the request lacked an attribute that it is per.
    fn skipped(&mut self, _limit: &Limit, _lacking: Attribute) {}

    /// A limit matched, and counts the request by its caller, since it lacked such an attribute.
    fn stood_in(&mut self, _limit: &Limit) {}

    /// A request's wait is over, whatever has come of it. This limit was the last to hold it up.
    fn waited(&mut self, _limit: &Limit, _time: Millis) {}

    /// Under a policy with `wait`, the decisions that follow are about this stream.
    fn turns_to(&mut self, _stream: StreamId) {}

    /// Tollgate answered a request with an error of its own.
    fn refused(&mut self, _code: Code) {}

    /// An answer has shown something that has no price.
    fn unpriced(&mut self) {}

    fn store_failed(&mut self, _failure: &Failure) {}

    /// A debt will never reach its counter, or the history.
    fn lost(&mut self, _debt: &Debt, _why: &str) {}

    /// The same for a debt that an earlier module has left, as its amount and its counter.
    fn lost_bequest(&mut self, _charge: &str, _why: &str) {}

    /// The journal has dropped this many more entries.
    fn dropped(&mut self, _entries: u64, _why: Shortage) {}

    /// Redis has evicted this many more keys.
    fn evicted(&mut self, _keys: u64) {}
}

/// For when no one listens.
pub struct Unobserved;

impl Observer for Unobserved {}
