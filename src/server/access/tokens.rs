//! The operator's three tokens, and the bound on guessing them.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;
use tollgate_core::classify::digest;
use tollgate_core::policy::Digest;
use tollgate_operations::rights::Role;

use super::session::Session;
use super::signing::Signer;
use super::throttle::{Throttle, Wait};

const VARIABLES: [(Role, &str); 3] = [
    (Role::Admin, "TOLLGATE_ADMIN_TOKEN"),
    (Role::Support, "TOLLGATE_SUPPORT_TOKEN"),
    (Role::Viewer, "TOLLGATE_VIEWER_TOKEN"),
];
const SHORTEST_GOOD_TOKEN: usize = 16;
/// A token this long passes even from an address that is guessing, so that no one behind the same proxy can lock its holder out.
const SHORTEST_UNGUESSABLE_TOKEN: usize = 32;
const WRONG_TOKENS_AT_ONCE: u32 = 20;
const BETWEEN_WRONG_TOKENS: Duration = Duration::from_secs(1);

/// The tokens that are set.
pub struct Tokens {
    known: Vec<Token>,
    /// By the client's network.
    guesses: Throttle<IpAddr>,
}

struct Token {
    role: Role,
    /// Digests are compared, so that not even the token's length shows in the time.
    digest: Digest,
    /// Signs this role's sessions, which therefore end when the token changes.
    signer: Signer,
    is_short: bool,
}

/// Why a token gives no role.
pub enum Refusal {
    Wrong,
    TooMany(Wait),
}

impl Tokens {
    /// Only the admin's must be there.
    pub fn from_environment() -> Result<Self> {
        let mut known = Vec::<Token>::new();
        for (role, variable) in VARIABLES {
            let Some(token) = secret_in(variable)? else {
                continue;
            };
            if token.len() < SHORTEST_GOOD_TOKEN {
                log::warn!("{variable} is short enough to guess");
            }
            let (digest, signer) = (digest(token.as_bytes()), Signer::new(&token));
            ensure!(
                known.iter().all(|other| other.digest != digest),
                "{variable} must differ from the other tokens"
            );
            known.push(Token {
                role,
                digest,
                signer,
                is_short: token.len() < SHORTEST_UNGUESSABLE_TOKEN,
            });
        }
        (known.iter().find(|token| token.role == Role::Admin)).context(
            "set TOLLGATE_ADMIN_TOKEN to a long random text, as from `openssl rand -hex 32`",
        )?;
        let guesses = Throttle::new(WRONG_TOKENS_AT_ONCE, BETWEEN_WRONG_TOKENS);
        Ok(Self { known, guesses })
    }

    /// The role that a client's token gives.
    pub(crate) fn role_of(&self, sent: &[u8], client: IpAddr) -> Result<Role, Refusal> {
        let sent = digest(sent);
        let token = self.known.iter().find(|it| it.digest.ct_eq(&sent).into());
        self.judge(token, client).map(|token| token.role)
    }

    /// The session that one of the tokens has signed. Anyone can sign one with a guess, so a wrong one counts as that.
    pub(crate) fn session_by(
        &self,
        read: impl Fn(&Signer) -> Option<Session>,
        client: IpAddr,
    ) -> Result<(Session, Signer), Refusal> {
        let found = self
            .known
            .iter()
            .find_map(|token| Some((token, read(&token.signer)?)));
        let (token, session) = found.unzip();
        let Token { role, signer, .. } = self.judge(token, client)?;
        // The role is the token's, and not the cookie's word.
        let (role, session) = (*role, session.ok_or(Refusal::Wrong)?);
        Ok((Session { role, ..session }, signer.clone()))
    }

    /// Counts a guess if the client has shown no token, and holds back a short one while its address is guessing.
    fn judge<'a>(&self, shown: Option<&'a Token>, client: IpAddr) -> Result<&'a Token, Refusal> {
        let network = network_of(client);
        let Some(token) = shown else {
            self.guesses.take(network).map_err(Refusal::TooMany)?;
            return Err(Refusal::Wrong);
        };
        // If the right token passed, the refusals would still tell a guesser which were wrong.
        if token.is_short {
            self.guesses.check(&network).map_err(Refusal::TooMany)?;
        }
        Ok(token)
    }

    /// Each role that has a token, with what signs its sessions.
    pub(crate) fn signers(&self) -> impl Iterator<Item = (Role, &Signer)> {
        self.known.iter().map(|token| (token.role, &token.signer))
    }
}

/// The secret in a variable of the environment, unless that is missing or empty.
pub fn secret_in(variable: &str) -> Result<Option<String>> {
    let text = std::env::var_os(variable).unwrap_or_default();
    let secret = text.to_string_lossy().trim().to_string();
    ensure!(
        secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "{variable} must be one word of ASCII"
    );
    Ok(Some(secret).filter(|secret| !secret.is_empty()))
}

/// One IPv6 host can choose among all addresses of its /64.
fn network_of(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}
