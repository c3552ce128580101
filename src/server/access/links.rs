//! Links, by which the operator sends a customer into the portal.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tollgate_core::limit::{DAY, Millis, SECOND};
use tollgate_operations::fault::invalid;
use tollgate_operations::rights::Role;
use tollgate_operations::sessions::LINK_LASTS;
use tollgate_operations::time::utc;
use url::Url;
use utoipa::ToSchema;

use super::session::{Session, now};
use super::signing::{Signer, random_id};
use super::tokens::secret_in;
use super::{MAX_USER_BYTES, Visitor};
use crate::problem::Problem;

const SECRET: &str = "TOLLGATE_PORTAL_SECRET";
const SHORTEST_SECRET: usize = 16;
const LONGEST_SESSION: Millis = DAY;
const PURPOSE: &str = "link";

/// The portal's public address, and what signs its links and sessions.
#[derive(Clone)]
pub struct Portal {
    /// It ends with a slash.
    pub(crate) url: Url,
    pub(crate) signer: Signer,
}

/// A link that has just been made.
#[derive(Serialize, ToSchema)]
pub struct PortalLink {
    /// Whoever opens it first is let in, so keep it out of logs.
    pub url: String,
    /// When the link stops working.
    pub expires: String,
}

/// What a link says.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    /// The session that it begins. Until then its end is the link's.
    #[serde(flatten)]
    pub session: Session,
    pub lasts: Millis,
}

impl Portal {
    /// The secret comes from the environment.
    pub fn new(url: &str) -> Result<Self> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && (url.username(), url.password(), url.query(), url.fragment())
                    == ("", None, None, None)
        };
        let url = Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok();
        let url = url.filter(is_plain).context(
            "the portal's address must be as in https://usage.example.com or https://example.com/usage",
        )?;
        let secret = secret_in(SECRET)?.unwrap_or_default();
        ensure!(
            secret.len() >= SHORTEST_SECRET,
            "set {SECRET} to a random text of at least {SHORTEST_SECRET} characters, as from `openssl rand -hex 32`"
        );
        let signer = Signer::new(&secret);
        Ok(Self { url, signer })
    }

    /// Makes a link to a session that `lasts` this long, as an owner or a tenant's viewer.
    pub async fn link(
        &self,
        visitor: &Visitor,
        tenant: &str,
        role: Role,
        lasts: Millis,
    ) -> Result<PortalLink, Problem> {
        self.link_for(visitor, tenant, (role, None), lasts).await
    }

    /// The same, for a person whom the log of changes is to name.
    pub async fn link_for(
        &self,
        visitor: &Visitor,
        tenant: &str,
        (role, user): (Role, Option<String>),
        lasts: Millis,
    ) -> Result<PortalLink, Problem> {
        check(role, user.as_deref(), lasts)?;
        let mut session = Session {
            id: random_id(),
            role,
            ends: now() + LINK_LASTS,
            tenant: None,
            user,
        };
        let (tenant, id, user) = (
            tenant.to_string(),
            id_in_store(&session),
            session.user.clone(),
        );
        let added =
            visitor.change(move |editor| editor.add_link(&tenant, &id, (role, user.as_deref())));
        session.tenant = Some(added.await?);
        let expires = utc(session.ends - session.ends % SECOND);
        let signed = self.signer.sign(PURPOSE, &Invitation { session, lasts });
        let url = format!("{}enter?link={signed}", self.url);
        Ok(PortalLink { url, expires })
    }

    /// What a link says, unless it is forged. It may be too old.
    pub(crate) fn invitation(&self, signed: &str) -> Option<Invitation> {
        self.signer.verify(PURPOSE, signed)
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.url.scheme() != "http"
    }
}

/// With the role in it, not even the portal's secret makes an owner of a viewer.
pub fn id_in_store(session: &Session) -> String {
    format!("{}:{}", session.role.name(), session.id)
}

fn check(role: Role, user: Option<&str>, lasts: Millis) -> Result<()> {
    ensure!(
        role.is_of_tenant(),
        invalid("role", "expected `owner` or `viewer`")
    );
    ensure!(
        (SECOND..=LONGEST_SESSION).contains(&lasts),
        invalid("for", "a session lasts from 1s to 24h")
    );
    let is_name =
        |user: &str| (1..=MAX_USER_BYTES).contains(&user.len()) && !user.contains(char::is_control);
    ensure!(
        user.is_none_or(is_name),
        invalid(
            "user",
            format!("expected 1 to {MAX_USER_BYTES} bytes on one line")
        )
    );
    Ok(())
}
