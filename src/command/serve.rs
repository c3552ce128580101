//! `tollgate serve`.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tollgate_server::{Brand, Color, CurrentPolicy, HeaderName, PortalSettings};

use crate::deployment::Deployment;
use crate::feed_flags::FeedFlags;
use crate::output::{complain, note};

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "The console is at /, and /openapi.json describes the API. Both take TOLLGATE_ADMIN_TOKEN, and if they
are set, the weaker TOLLGATE_SUPPORT_TOKEN and TOLLGATE_VIEWER_TOKEN. A portal needs TOLLGATE_PORTAL_SECRET.
It keeps its state in Redis, so several can run side by side. It follows changes to the policy's file.

Examples:
  TOLLGATE_ADMIN_TOKEN=$(openssl rand -hex 32) tollgate serve --listen 127.0.0.1:8080
  tollgate serve --portal 127.0.0.1:8081 --portal-url https://usage.example.com --portal-keys 5"
)]
pub struct Serve {
    /// It speaks plain HTTP, so put TLS in front of any address but loopback
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Deliver notices here, signed with TOLLGATE_WEBHOOK_SECRET
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// The header in which single sign-on names the person, for the log of changes. It gives no rights
    #[arg(long, value_name = "NAME", value_parser = user_header)]
    user_header: Option<HeaderName>,
    /// A line to show above every page
    #[arg(long, value_name = "TEXT")]
    banner: Option<String>,
    #[command(flatten)]
    feed: FeedFlags,
    #[command(flatten)]
    portal: PortalFlags,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
struct PortalFlags {
    /// Show each tenant its own pages on this address, which has no admin route
    #[arg(long, value_name = "IP:PORT")]
    portal: Option<SocketAddr>,
    /// The portal's public address, which links lead to [default: http:// and --portal]
    #[arg(long, value_name = "URL")]
    portal_url: Option<String>,
    /// Let a tenant make keys while it has fewer than this many, revoked ones included
    #[arg(long, value_name = "N", default_value_t = 0, requires = "portal", value_parser = clap::value_parser!(u16).range(..=1000))]
    portal_keys: u16,
    /// The name at the top of the portal's pages
    #[arg(long, value_name = "TEXT", requires = "portal")]
    portal_name: Option<String>,
    /// The portal's colour, as in '#0a7d55'
    #[arg(long, value_name = "HEX", requires = "portal")]
    portal_color: Option<Color>,
}

/// Differs after a file has been written or replaced, also behind a link, as a ConfigMap's is.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    bytes: u64,
    modified: SystemTime,
    /// A new owner or mode may make it readable.
    changed: i64,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let version = Version::of(self.deployment.policy_path());
        let policy = CurrentPolicy::new(self.deployment.policy_in_redis()?.document);
        let brand = Brand {
            banner: self.banner,
            ..Brand::default()
        };
        let settings = tollgate_server::Settings {
            listen: self.listen,
            portal: self.portal.settings(brand.clone())?,
            brand,
            user_header: self.user_header,
            webhook: self.webhook,
            feed: self.feed.settings(),
            policy: policy.clone(),
            redis: self.deployment.redis.options(),
        };
        // A pipe cannot be read again.
        if version.is_some() {
            std::thread::spawn(move || follow(&self.deployment, version, &policy));
        }
        tollgate_server::run(settings)
    }
}

impl PortalFlags {
    fn settings(self, usual: Brand) -> Result<Option<PortalSettings>> {
        let url = match (self.portal_url, self.portal) {
            (Some(url), _) => url,
            (None, Some(address)) => {
                ensure!(
                    !address.ip().is_unspecified() && address.port() != 0,
                    "no link can lead to {address}, so give the portal's public address as --portal-url"
                );
                format!("http://{address}")
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(PortalSettings {
            listen: self.portal,
            url,
            brand: Brand {
                name: self.portal_name.unwrap_or(usual.name),
                color: self.portal_color.unwrap_or(usual.color),
                ..usual
            },
            most_keys: self.portal_keys.into(),
        }))
    }
}

fn user_header(text: &str) -> Result<HeaderName> {
    let name: HeaderName = text.parse()?;
    ensure!(
        !["authorization", "proxy-authorization", "cookie"].contains(&name.as_str()),
        "that header holds a secret, which must not reach the log of changes"
    );
    Ok(name)
}

/// Puts each valid version of the policy's file in force. `read` is the one that has been read last.
fn follow(deployment: &Deployment, mut read: Option<Version>, policy: &CurrentPolicy) {
    let (path, mut seen) = (deployment.policy_path(), read);
    loop {
        std::thread::sleep(BETWEEN_LOOKS);
        let seen_before = std::mem::replace(&mut seen, Version::of(path));
        // The first half of a policy can be a valid one, so a file that is still changing is left alone.
        if seen == read || seen != seen_before {
            continue;
        }
        let file = deployment.policy_in_redis();
        if Version::of(path) != seen {
            continue;
        }
        read = seen;
        match file {
            Ok(file) => {
                policy.replace(file.document);
                note(&format!("{} has changed, and is in force.", path.display()));
            }
            Err(error) => complain(&format!("{error:#}; the last valid policy stays in force")),
        }
    }
}

impl Version {
    /// `None` unless the path leads to a regular file.
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self {
            inode: file.ino(),
            bytes: file.len(),
            modified: file.modified().ok()?,
            changed: file.ctime(),
        })
    }
}
