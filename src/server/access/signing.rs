//! Signed texts, which a browser keeps and any `serve` with the same secret can check.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Signs with one secret. What was signed for one purpose is not valid for another.
#[derive(Clone)]
pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// The value with its signature, as a text that is safe in an address and in a cookie. It is not hidden.
    pub fn sign(&self, purpose: &str, value: &impl Serialize) -> String {
        let text = BASE64.encode(serde_json::to_vec(value).expect("it is plain data"));
        let signature = hmac::sign(&self.0, message(purpose, &text).as_bytes());
        format!("{text}.{}", BASE64.encode(signature))
    }

    /// The value, if it was signed with this secret for this purpose.
    pub fn verify<T: DeserializeOwned>(&self, purpose: &str, signed: &str) -> Option<T> {
        let (text, signature) = signed.split_once('.')?;
        let signature = BASE64.decode(signature).ok()?;
        hmac::verify(&self.0, message(purpose, text).as_bytes(), &signature).ok()?;
        serde_json::from_slice(&BASE64.decode(text).ok()?).ok()
    }
}

/// 128 random bits, in hex.
pub fn random_id() -> String {
    let bytes = generate::<[u8; 16]>(&SystemRandom::new()).expect("the system has randomness");
    hex::encode(bytes.expose())
}

fn message(purpose: &str, text: &str) -> String {
    format!("tollgate {purpose}\0{text}")
}
