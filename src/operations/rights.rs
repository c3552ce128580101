//! Who is asking for a change, and what each role may do.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::fault::forbidden;

/// What someone's token or link makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    Support,
    Viewer,
    /// Of one tenant.
    Owner,
    TenantViewer,
}

/// What needs a right. Every role may read, though a tenant's roles only what is their tenant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Anything in a tenant's record.
    ChangeTenant,
    /// Anything in a key's records.
    ChangeKey,
    /// Setting and lifting grants.
    Grant,
    /// Setting and lifting blocks.
    Block,
    CreateKey,
    /// Making a key on the terms of another.
    CopyKey,
    RotateKey,
    RevokeKey,
    Delete,
    /// Payments and refunds.
    Book,
    Reset,
    SetOwnCaps,
    /// Making links to the portal, and ending them.
    MakeLink,
    ReadChanges,
}

/// The way by which a change came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Api,
    Console,
    Portal,
    Command,
}

/// Whoever asks for a change.
#[derive(Clone, Debug)]
pub struct Actor {
    pub role: Role,
    pub via: Via,
    /// The person, for the log of changes. It gives no rights.
    pub user: Option<String>,
    /// The one tenant that an owner or a tenant's viewer belongs to.
    pub tenant: Option<String>,
}

impl Role {
    /// As the log of changes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Support => "support",
            Self::Viewer => "viewer",
            Self::Owner => "owner",
            Self::TenantViewer => "tenant-viewer",
        }
    }

    /// Whether it may ever do this. Support's and an owner's changes have further rules.
    pub fn may(self, action: Action) -> bool {
        use Action::*;
        match self {
            Self::Admin => true,
            Self::Support => matches!(action, Grant | Block | ReadChanges),
            Self::Viewer => action == ReadChanges,
            Self::Owner => matches!(action, CopyKey | RotateKey | RevokeKey | SetOwnCaps),
            Self::TenantViewer => false,
        }
    }

    /// Fails unless it may.
    pub fn require(self, action: Action) -> Result<()> {
        let role = self.name();
        ensure!(
            self.may(action),
            forbidden(format!("the role `{role}` may not {}", action.in_words()))
        );
        Ok(())
    }

    /// Whether it may change nothing at all.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Viewer | Self::TenantViewer)
    }

    /// Whether it is a customer's, and so bound to one tenant.
    pub fn is_of_tenant(self) -> bool {
        matches!(self, Self::Owner | Self::TenantViewer)
    }
}

impl Action {
    fn in_words(self) -> &'static str {
        match self {
            Self::ChangeTenant => "change a tenant's plan, caps or terms",
            Self::ChangeKey => "change a key's caps or terms",
            Self::Grant => "set or lift grants",
            Self::Block => "set or lift blocks",
            Self::CreateKey | Self::CopyKey => "make such a key",
            Self::RotateKey => "rotate keys",
            Self::RevokeKey => "revoke keys",
            Self::Delete => "delete tenants or keys",
            Self::Book => "book payments or refunds",
            Self::Reset => "reset counters",
            Self::SetOwnCaps => "change a tenant's own caps",
            Self::MakeLink => "make or end links to the portal",
            Self::ReadChanges => "read the log of changes",
        }
    }
}

impl Via {
    /// As the log of changes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Console => "console",
            Self::Portal => "portal",
            Self::Command => "command",
        }
    }
}

impl Actor {
    /// Fails unless they may do this, to this tenant if it is about one.
    pub fn require(&self, action: Action, tenant: Option<&str>) -> Result<()> {
        self.role.require(action)?;
        ensure!(
            !self.role.is_of_tenant() || (tenant.is_some() && tenant == self.tenant.as_deref()),
            forbidden("that is not your tenant")
        );
        Ok(())
    }
}
