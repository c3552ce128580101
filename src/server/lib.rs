//! `tollgate serve`: the admin API, the console and the portal, and the webhooks.

mod access;
mod api;
mod brand;
mod connections;
mod guards;
mod indexer;
mod pages;
mod problem;
mod pulse;
mod scanner;
mod source;
mod store;
mod webhook;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
pub use axum::http::HeaderName;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tollgate_operations::feed::Feed;
use tollgate_operations::redis_link::RedisOptions;

use access::{Portal, Site, Tokens};
pub use brand::{Brand, Color};
pub use guards::PortalSettings;
use pages::Surroundings;
use scanner::Scanner;
pub use source::CurrentPolicy;
use source::Source;
use store::Store;
use webhook::{Delivery, Notices, Webhook};

/// How long calls under way get to finish after SIGTERM.
const LONGEST_GOODBYE: Duration = Duration::from_secs(25);

/// What to serve, and where.
pub struct Settings {
    pub listen: SocketAddr,
    /// The console's.
    pub brand: Brand,
    /// The header in which single sign-on names the person.
    pub user_header: Option<HeaderName>,
    pub portal: Option<PortalSettings>,
    /// The address that notices are posted to.
    pub webhook: Option<String>,
    /// The usage feed, and the address that it is posted to.
    pub feed: Option<(String, Feed)>,
    pub policy: CurrentPolicy,
    pub redis: RedisOptions,
}

/// Serves until SIGTERM or SIGINT.
pub fn run(settings: Settings) -> Result<()> {
    let tokens = Tokens::from_environment()?;
    let portal = (settings.portal.as_ref().map(|it| Portal::new(&it.url))).transpose()?;
    let webhooks = (
        (settings.webhook.map(|url| Webhook::new(&url, Notices))).transpose()?,
        (settings.feed.map(|(url, feed)| Webhook::new(&url, feed))).transpose()?,
    );
    // A wrong address or password is told now, and not at the first call.
    settings.redis.connect()?;
    let source = Source {
        policy: settings.policy,
        redis: settings.redis,
    };
    indexer::start(source.clone());
    let site = Site {
        store: Store::start(&source),
        brand: settings.brand,
        portal: portal.clone(),
        most_keys: 0,
    };
    let console = pages::console_routes(Surroundings {
        policy: source.policy.clone(),
        scanner: Scanner::start(source.clone()),
        webhook: webhooks.0.as_ref().map(Webhook::trouble),
    });
    let routes = guards::admin_routes(site, tokens, settings.user_header, console);
    let portal = settings.portal.zip(portal).and_then(|(settings, portal)| {
        let address = settings.listen?;
        let site = Site {
            store: Store::start_for_portal(&source),
            brand: settings.brand,
            portal: None,
            most_keys: settings.most_keys,
        };
        Some((address, guards::portal_routes(site, portal)))
    });
    new_runtime()?.block_on(serve((settings.listen, routes), portal, source, webhooks))
}

async fn serve(
    (address, routes): (SocketAddr, Router),
    portal: Option<(SocketAddr, Router)>,
    source: Source,
    (notices, feed): (Option<Webhook<Notices>>, Option<Webhook<Feed>>),
) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let (stop, stopping) = watch::channel(());
    let portal = (portal.map(|portal| start_portal(portal, stopping.clone()))).transpose()?;
    let listener = listen(address)?;
    log::info!("Listening on http://{}", listener.local_addr()?);
    let deliveries = [
        notices.map(|webhook| webhook.start(source.clone())),
        feed.map(|webhook| webhook.start(source)),
    ];
    let most = connections::MOST_OF_ADMINS;
    let server = tokio::spawn(connections::serve(listener, most, routes, stopping));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(stop);
    let goodbye = async {
        for stopped in deliveries
            .map(|it| it.map(Delivery::stop))
            .into_iter()
            .flatten()
        {
            let _ = stopped.await;
        }
        if let Some(portal) = portal {
            let _ = portal.await;
        }
        server.await
    };
    match tokio::time::timeout(LONGEST_GOODBYE, goodbye).await {
        Ok(served) => served?,
        Err(_) => log::warn!("some calls had not ended, and were cut off"),
    }
    Ok(())
}

/// Serves the portal on a thread of its own, so that a flood there delays no call of the operator's.
/// What it returns ends when the portal has stopped.
fn start_portal(
    (address, routes): (SocketAddr, Router),
    stopping: watch::Receiver<()>,
) -> Result<oneshot::Receiver<()>> {
    let listener = listen(address)?.into_std()?;
    log::info!("The portal listens on http://{}", listener.local_addr()?);
    let ((done, stopped), runtime) = (oneshot::channel(), new_runtime()?);
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = TcpListener::from_std(listener).expect("it was a runtime's before");
            connections::serve(listener, connections::MOST_OF_PORTAL, routes, stopping).await;
        });
        done.send(())
    });
    Ok(stopped)
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    connections::listen(address).with_context(|| format!("cannot listen on {address}"))
}

fn new_runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}
