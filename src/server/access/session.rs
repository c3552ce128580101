//! A browser's session, and the cookie that carries it.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use tollgate_core::limit::{DAY, Millis, SECOND};
use tollgate_operations::rights::Role;

use super::signing::Signer;

/// What a cookie or a link says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub role: Role,
    /// On the servers' clock.
    pub ends: Millis,
    pub tenant: Option<String>,
    pub user: Option<String>,
}

/// A cookie's name. The console's and the portal's differ, since a host's ports share their cookies.
pub struct Cookie(pub &'static str);

impl Session {
    /// Whoever has a token can sign a session, and its id and its end go to Redis. So they must be such as we make.
    fn is_valid(&self) -> bool {
        let is_id = self.id.len() == 32 && self.id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id && (1..=2 * DAY).contains(&self.left())
    }

    /// How long it goes on.
    pub fn left(&self) -> Millis {
        self.ends.saturating_sub(now())
    }
}

impl Cookie {
    /// Its value. Where sites under nested prefixes each have one, a browser sends the innermost first.
    pub fn value_in<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let lines = headers.get_all(header::COOKIE).iter();
        lines
            .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
            .find_map(|(name, value)| (name == self.0).then_some(value))
    }

    /// The session that this signer has signed, unless it has ended.
    pub fn read(&self, headers: &HeaderMap, signer: &Signer) -> Option<Session> {
        let session = signer.verify(self.0, self.value_in(headers)?);
        session.filter(Session::is_valid)
    }

    /// Gives the browser the session, and sends it to this address.
    pub fn begin(
        &self,
        (session, signer): (&Session, &Signer),
        is_secure: bool,
        address: &str,
    ) -> Response {
        let value = signer.sign(self.0, session);
        self.set(&value, session.left(), is_secure, address)
    }

    /// Takes the session away, and sends the browser to this address.
    pub fn end(&self, is_secure: bool, address: &str) -> Response {
        self.set("", 0, is_secure, address)
    }

    /// With no `Path`, a cookie is for the directory of the address that set it, whatever prefix a proxy has added.
    fn set(&self, value: &str, lasts: Millis, is_secure: bool, address: &str) -> Response {
        let (name, seconds) = (self.0, lasts.div_ceil(SECOND));
        let secure = if is_secure { "; Secure" } else { "" };
        let cookie = format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        ([(header::SET_COOKIE, cookie)], Redirect::to(address)).into_response()
    }
}

/// This server's clock.
pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond() as Millis
}
