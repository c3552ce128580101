//! The `journal` field: how many of each tenant's calls and refusals Redis keeps, and for how long.

use super::fields;
use super::node::Node;
use super::problem::Result;
use crate::limit::{DAY, Millis};

/// `journal`, in either of its forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalSettings {
    pub keep: Millis,
    /// For a tenant's calls, and again for its refusals.
    pub per_tenant: u32,
}

impl Default for JournalSettings {
    fn default() -> Self {
        Self {
            keep: 7 * DAY,
            per_tenant: 1000,
        }
    }
}

impl JournalSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let (usual, read_keep) = (Self::default(), |node: &Node| node.duration("1s", "90d"));
        if !node.value.is_object() {
            let keep = read_keep(node)?;
            return Ok(Self { keep, ..usual });
        }
        node.allow(fields::journal::NAMES)?;
        let per_tenant = node.optional("per_tenant", |node| node.number(1, 1_000_000));
        Ok(Self {
            keep: node.optional("keep", read_keep).unwrap_or(usual.keep),
            per_tenant: per_tenant.map_or(usual.per_tenant, |most| most as u32),
        })
    }
}
