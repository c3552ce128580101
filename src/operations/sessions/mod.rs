//! What every `serve` must know of sessions: the portal's links and sessions, the console's that were
//! signed out, and the forms that each has sent. None of it is a secret, or is needed in a backup.

use anyhow::Result;
use tollgate_core::keyspace;
use tollgate_core::limit::{Millis, SECOND};
use tollgate_core::policy::Policy;

use crate::guarded::{Guarded, nothing_beside};
use crate::redis_link::{Link, command};

/// How long a link works.
pub const LINK_LASTS: Millis = 300 * SECOND;
/// How many links and sessions one tenant can have. Those that end first make room.
const MOST_OF_A_TENANT: usize = 1000;
/// How many forms of one session are remembered.
const MOST_FORMS: usize = 1000;
/// How long a form's second sending can wait for the answer to its first.
const ANSWER_AWAITED: Millis = 15 * SECOND;
/// How long it can still be given that answer.
const ANSWER_KEPT: Millis = 10 * SECOND;

/// One tenant's links and sessions.
pub struct PortalSessions(String);

/// One form that one session sends.
#[derive(Clone)]
pub struct SentForm {
    pub session: String,
    /// Tells it from every other form, and from itself with other contents.
    pub digest: String,
}

/// What became of a form's first sending.
pub enum FirstSending {
    UnderWay,
    /// It has just led to this address.
    LedTo(String),
    Over,
}

impl PortalSessions {
    /// Those of a tenant, spelt as the directory has it.
    pub fn of(policy: &Policy, tenant: &str) -> Self {
        Self(format!(
            "{}{}:portal:{tenant}",
            keyspace::PREFIX,
            policy.name
        ))
    }

    /// Lets the link `id` be used.
    pub(crate) fn add_link(&self, link: &mut Link, id: &str) -> Result<()> {
        self.add(link, "", &format!("link:{id}"), LINK_LASTS)
            .map(drop)
    }

    /// Uses up the link `id`, and begins the session `id`. False if the link was used, or has ended.
    pub fn enter(&self, link: &mut Link, id: &str, lasts: Millis) -> Result<bool> {
        self.add(link, &format!("link:{id}"), &format!("session:{id}"), lasts)
    }

    /// Whether the session `id` goes on.
    pub fn has(&self, link: &mut Link, id: &str) -> Result<bool> {
        let ends: Option<f64> = link.ask(command("ZSCORE", (&self.0, format!("session:{id}"))))?;
        Ok(ends.unwrap_or_default() > link.now()? as f64)
    }

    /// Ends one session.
    pub fn end(&self, link: &mut Link, id: &str) -> Result<()> {
        link.ask(command("ZREM", (&self.0, format!("session:{id}"))))
    }

    /// Ends them all, and the links too.
    pub(crate) fn end_all(&self, link: &mut Link) -> Result<()> {
        link.ask(command("DEL", &self.0))
    }

    fn add(&self, link: &mut Link, taken: &str, added: &str, lasts: Millis) -> Result<bool> {
        let names = (&self.0, nothing_beside(&self.0));
        let arguments = (taken, added, lasts, MOST_OF_A_TENANT);
        link.ask(command(
            "EVAL",
            (include_str!("portal.lua"), 2, names, arguments),
        ))
    }
}

/// Ends a session of the console, which would have lasted for `left` more.
pub fn sign_out(policy: &Policy, link: &mut Link, session: &str, left: Millis) -> Result<()> {
    set_for(link, &name_of(policy, session, "out"), "", left)
}

/// Whether a session of the console has been ended.
pub fn is_signed_out(policy: &Policy, link: &mut Link, session: &str) -> Result<bool> {
    link.ask(command("EXISTS", name_of(policy, session, "out")))
}

impl SentForm {
    /// Gives `None` if this is its first sending. The session lasts for `left` more.
    pub fn claim(
        &self,
        policy: &Policy,
        link: &mut Link,
        left: Millis,
    ) -> Result<Option<FirstSending>> {
        let [sent, answer] = self.names(policy);
        let names = (&sent, answer, nothing_beside(&sent));
        let arguments = (&self.digest, left, MOST_FORMS, ANSWER_AWAITED);
        let script = command("EVAL", (include_str!("form.lua"), 3, names, arguments));
        Ok(match link.ask::<(bool, Option<String>)>(script)? {
            (true, _) => None,
            (_, Some(address)) if address.is_empty() => Some(FirstSending::UnderWay),
            (_, Some(address)) => Some(FirstSending::LedTo(address)),
            (_, None) => Some(FirstSending::Over),
        })
    }

    /// Lets it be sent again, since it has changed nothing.
    pub fn release(&self, policy: &Policy, link: &mut Link) -> Result<()> {
        let ([sent, answer], mut script) = (self.names(policy), Guarded::default());
        script
            .step("DEL", &answer, &[])
            .step("ZREM", &sent, &[&self.digest]);
        link.ask(script.command())
    }

    /// Notes that it has been answered, and to which address it led if that was the answer.
    pub fn finish(&self, policy: &Policy, link: &mut Link, address: Option<&str>) -> Result<()> {
        let [_, answer] = self.names(policy);
        match address {
            Some(address) => set_for(link, &answer, address, ANSWER_KEPT),
            None => link.ask(command("DEL", answer)),
        }
    }

    fn names(&self, policy: &Policy) -> [String; 2] {
        ["forms", &format!("form:{}", self.digest)].map(|end| name_of(policy, &self.session, end))
    }
}

fn name_of(policy: &Policy, session: &str, ending: &str) -> String {
    format!(
        "{}{}:session:{{{session}}}:{ending}",
        keyspace::PREFIX,
        policy.name
    )
}

fn set_for(link: &mut Link, name: &str, value: &str, lasts: Millis) -> Result<()> {
    let mut script = Guarded::default();
    script.step("SET", name, &[value, "PX", &lasts.to_string()]);
    link.ask(script.even_if_full().command())
}
