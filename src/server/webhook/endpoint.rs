//! The receiver's address, and one signed message to it, as Standard Webhooks describes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use ring::hmac;
use ureq::http::{StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Where messages go, and the key that signs them.
pub struct Endpoint {
    /// It may hold a secret, so it is never shown.
    url: String,
    content_type: &'static str,
    key: hmac::Key,
    agent: ureq::Agent,
}

/// Why the receiver has not taken a message.
pub enum Undelivered {
    /// It wants no more messages.
    Gone,
    Failed {
        cause: String,
        /// How long it asks to be left alone.
        retry_after: Option<Duration>,
    },
}

impl Endpoint {
    /// Takes the key from `TOLLGATE_WEBHOOK_SECRET`. `flag` has given the `url`.
    pub fn new(flag: &str, url: &str, content_type: &'static str) -> Result<Self> {
        let is_http =
            url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(is_http, "{flag} takes an http:// or https:// URL");
        let secret = std::env::var("TOLLGATE_WEBHOOK_SECRET").unwrap_or_default();
        let key = BASE64_STANDARD
            .decode(secret.trim().trim_start_matches("whsec_"))
            .ok()
            .filter(|key| !key.is_empty());
        let key = key.context("set TOLLGATE_WEBHOOK_SECRET to whsec_ and a key in base64, as from `echo whsec_$(openssl rand -base64 32)`")?;
        // It fails only if the connection to Redis has installed the same already.
        #[expect(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false);
        Ok(Self {
            url: url.into(),
            content_type,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
            agent: config.build().into(),
        })
    }

    /// Posts `body` once. `id` is the same at each try.
    pub fn send(&self, id: &str, body: &str) -> Result<(), Undelivered> {
        let time = Timestamp::now().as_second();
        let signature = hmac::sign(&self.key, format!("{id}.{time}.{body}").as_bytes());
        let request = self
            .agent
            .post(&self.url)
            .content_type(self.content_type)
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signature)),
            );
        let response = request.send(body).map_err(|error| Undelivered::Failed {
            cause: error.to_string().replace(&self.url, "the URL"),
            retry_after: None,
        })?;
        match response.status() {
            status if status.is_success() => Ok(()),
            StatusCode::GONE => Err(Undelivered::Gone),
            status => Err(Undelivered::Failed {
                cause: format!("it answered {status} to the message {id}"),
                retry_after: response
                    .headers()
                    .get(header::RETRY_AFTER)
                    .and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now())),
            }),
        }
    }
}

/// The header holds seconds or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(text).ok()?;
        now.duration_until(date.timestamp()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_ahead() {
        let now = "2027-01-04T09:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Mon, 04 Jan 2027 09:01:30 GMT", Some(90)),
            ("Mon, 04 Jan 2027 08:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs));
        }
    }
}
