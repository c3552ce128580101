//! Delivers notices in order.

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::policy::Policy;
use tollgate_operations::notices;
use tollgate_operations::redis_link::Link;

use super::{Courier, Messages, Undelivered};

const PAGE: usize = 100;

/// The notices. Their lease notes how far delivery has come.
pub struct Notices;

impl Messages for Notices {
    const WHAT: &str = "notices";
    const FLAG: &str = "--webhook";
    const CONTENT_TYPE: &str = "application/json";

    fn lease_names(policy: &str) -> [String; 2] {
        keyspace::webhook(policy)
    }

    fn deliver_all(
        &mut self,
        courier: &mut Courier,
        policy: &Policy,
        link: &mut Link,
    ) -> Result<Option<Undelivered>> {
        let Some(mut after) = courier.lease.hold(policy, link, None)? else {
            return Ok(None);
        };
        notices::gather(policy, link)?;
        loop {
            let page = notices::read(policy, link, after, PAGE)?;
            if page.is_empty() {
                courier.failures = 0;
                return Ok(None);
            }
            for notice in page {
                let body = serde_json::to_string(&notice)?;
                if let Some(undelivered) = courier.send(&notice.id, &body, policy, link)? {
                    return Ok(Some(undelivered));
                }
                match courier.lease.hold(policy, link, Some(&notice.id))? {
                    Some(delivered) if !courier.must_stop() => after = delivered,
                    _ => return Ok(None),
                }
            }
        }
    }
}
