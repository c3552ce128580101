//! A visitor of the console or the portal, who keeps a cookie and sends forms as a browser does.

use super::{Client, Request, Response, get, request};

#[derive(Clone)]
pub struct Browser {
    pub port: u16,
    /// As in `NAME=VALUE`.
    pub cookie: String,
}

impl Browser {
    #[track_caller]
    pub fn sign_in(port: u16, token: &str) -> Self {
        Self::let_in_by(port, &form("/sign-in", &[("token", token)]))
    }

    /// Opens a link to the portal.
    #[track_caller]
    pub fn enter(port: u16, url: &str) -> Self {
        Self::let_in_by(port, &entry(url))
    }

    #[track_caller]
    fn let_in_by(port: u16, request: &Request) -> Self {
        let response = Client::new(port).send(request);
        assert_eq!(response.status, 303, "{response:?}");
        let cookie = response.header("set-cookie").unwrap().split(';').next();
        Self {
            port,
            cookie: cookie.unwrap().into(),
        }
    }

    pub fn send(&self, request: Request) -> Response {
        Client::new(self.port).send(&request.header("cookie", &self.cookie))
    }

    pub fn get(&self, path: &str) -> Response {
        self.send(get(path))
    }

    /// The text of a page that must be there.
    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let response = self.get(path);
        assert_eq!(response.status, 200, "{path}: {response:?}");
        response.text()
    }

    /// What the hidden field `_form` of a fresh page holds. Every page has one, to sign out with.
    #[track_caller]
    pub fn stamp(&self) -> String {
        let page = self.get("/sign-out").text();
        let (_, rest) = page.split_once(r#"name="_form" value=""#).expect(&page);
        rest.split('"').next().unwrap().into()
    }

    /// Sends a fresh form.
    #[track_caller]
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        self.send(form(path, &[fields, &[("_form", &self.stamp())]].concat()))
    }
}

/// A form with just these fields.
pub fn form(path: &str, fields: &[(&str, &str)]) -> Request {
    let encoded =
        |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    let pairs = fields
        .iter()
        .map(|(name, value)| format!("{}={}", encoded(name), encoded(value)));
    request("POST", path)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(Vec::from_iter(pairs).join("&"))
}

/// Opens a link, whichever address it has before the portal's own.
pub fn entry(url: &str) -> Request {
    get(format!(
        "/enter?link={}",
        url.split_once("?link=").unwrap().1
    ))
}
