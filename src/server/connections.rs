//! Clients' connections: how many may be open, and how long one may stay without a call.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::problem::Problem;

/// Half the usual limit of open files, which leaves the rest for the portal and Redis.
pub const MOST_OF_ADMINS: usize = 512;
pub const MOST_OF_PORTAL: usize = 256;
/// How many more wait in the kernel.
const BACKLOG: u32 = 1024;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new connection has to send its first request's headers.
const FIRST_CALL: Duration = Duration::from_secs(5);
/// How long it has to read an answer and send the next. Load balancers reuse a connection for a minute.
const NEXT_CALL: Duration = Duration::from_secs(75);
/// A connection is not closed for another's sake before it has been idle this long.
const GRACE: Duration = Duration::from_secs(1);

/// Opens the port. It needs a runtime.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stopping` changes, and then until the calls under way have been answered.
pub async fn serve(
    mut listener: TcpListener,
    most: usize,
    routes: Router,
    stopping: watch::Receiver<()>,
) {
    let (mut connections, room_wanted) = (JoinSet::new(), Arc::new(Notify::new()));
    let accept_all = async {
        loop {
            let (stream, client) = Listener::accept(&mut listener).await;
            while connections.try_join_next().is_some() {}
            if connections.len() >= most {
                // This wakes the one that has been idle the longest.
                room_wanted.notify_one();
                connections.join_next().await;
            }
            let (routes, room_wanted) = (routes.clone(), room_wanted.clone());
            connections.spawn(serve_one(
                (stream, client),
                routes,
                room_wanted,
                stopping.clone(),
            ));
        }
    };
    let mut stop = stopping.clone();
    tokio::select! {
        () = accept_all => {}
        _ = stop.changed() => {}
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// A request's whole body, unless that is too large or too slow.
pub async fn read_body(body: Body) -> Result<Bytes, Problem> {
    timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not come in time"))?
        .map_err(|_| {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is over 64 KiB, or is cut short",
            )
        })
}

async fn serve_one(
    (stream, client): (TcpStream, SocketAddr),
    routes: Router,
    room_wanted: Arc<Notify>,
    mut stopping: watch::Receiver<()>,
) {
    let (routes, is_busy) = (TowerToHyperService::new(routes), watch::Sender::new(false));
    let answer = service_fn(|mut request: Request<Incoming>| async {
        request.extensions_mut().insert(ConnectInfo(client));
        is_busy.send_replace(true);
        let response = routes.call(request).await?;
        is_busy.send_replace(false);
        Ok::<_, Infallible>(response)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), answer)
    );
    let mut overstay = pin!(overstay(is_busy.subscribe(), &room_wanted));
    let mut is_stopping = false;
    loop {
        tokio::select! {
            // A request that has come is taken before anything closes its connection.
            biased;
            _ = &mut connection => return,
            () = &mut overstay => return,
            _ = stopping.changed(), if !is_stopping => {
                is_stopping = true;
                connection.as_mut().graceful_shutdown();
            }
        }
    }
}

/// Ends when a connection has had no call for too long, or must make room for another.
async fn overstay(mut is_busy: watch::Receiver<bool>, room_wanted: &Notify) {
    let mut patience = FIRST_CALL;
    loop {
        let evicted = async {
            sleep(GRACE).await;
            room_wanted.notified().await;
        };
        tokio::select! {
            biased;
            _ = is_busy.changed() => {}
            _ = timeout(patience, evicted) => return,
        }
        let _ = is_busy.wait_for(|is_busy| !is_busy).await;
        patience = NEXT_CALL;
    }
}
