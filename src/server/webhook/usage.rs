//! Delivers the usage feed.

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::policy::Policy;
use tollgate_operations::feed::Feed;
use tollgate_operations::redis_link::Link;

use super::{Courier, Messages, Undelivered};

impl Messages for Feed {
    const WHAT: &str = "usage events";
    const FLAG: &str = "--usage-webhook";
    const CONTENT_TYPE: &str = "application/cloudevents-batch+json";

    fn lease_names(policy: &str) -> [String; 2] {
        ["delivered", "deliverer"].map(|part| keyspace::feed(policy, 0, part))
    }

    /// It collects before it sends, so that no hour leaves its history unsent while the receiver is down.
    fn deliver_all(
        &mut self,
        courier: &mut Courier,
        policy: &Policy,
        link: &mut Link,
    ) -> Result<Option<Undelivered>> {
        while !courier.must_stop() && courier.lease.hold(policy, link, None)?.is_some() {
            if self.collect(policy, link)? {
                continue;
            }
            std::thread::sleep(self.time_until_durable());
            let Some(batch) = self.next_batch(policy, link)? else {
                courier.failures = 0;
                break;
            };
            if let Some(undelivered) = courier.send(&batch.id, &batch.body, policy, link)? {
                return Ok(Some(undelivered));
            }
            self.note_delivery(policy, link, &batch)?;
        }
        Ok(None)
    }

    fn note_failure(policy: &Policy, link: &mut Link, cause: &str) -> Result<()> {
        Feed::note_failure(policy, link, cause)
    }
}
