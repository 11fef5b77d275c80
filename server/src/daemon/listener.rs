//! Accepting connections, within a budget.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use saltward_base::{IoContext, Kind, Result, durable};
use saltward_proto::tls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::{Notify, Semaphore, SetOnce};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::http::Peer;
use super::server::Server;

/// How long a connection may take to make its first request. While room is short it has only the first part.
const FIRST_REQUEST: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(7)];

/// How long a connection may be idle, on top of two heartbeats for an agent's.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection that is told to close may take to finish its request.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(60);

/// The most connections of agents. More would cost more memory than resuming their sessions costs CPU.
const MOST_CONNECTIONS: u64 = 8192;

/// The most connections to the metrics port.
const MOST_PLAIN_CONNECTIONS: usize = 32;

/// File descriptors that are kept for the registry, the store, Salt and operators.
const RESERVED_DESCRIPTORS: u64 = 128;

/// Room for a fleet that connects at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 16_384;

pub fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|address| (listener, address))
    };
    bind().map_err(|error| {
        Kind::Config
            .because("cannot-listen", format_args!("cannot listen on {address}: {error}"))
            .next("Free that port, or choose another.")
    })
}

/// The caller holds the state folder's lock, so a socket that is there already is a dead server's.
pub fn bind_socket(path: &Path) -> Result<UnixListener> {
    durable::remove(path)?;
    let listener = UnixListener::bind(path).or_cannot("listen on", path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).or_cannot("protect", path)?;
    Ok(listener)
}

pub async fn serve_agents(
    server: Arc<Server>,
    listener: TcpListener,
    tls: rustls::ServerConfig,
    router: Router,
) {
    let (acceptor, budget) = (TlsAcceptor::from(Arc::new(tls)), connection_budget());
    let (slots, make_room) = (Arc::new(Semaphore::new(budget)), Arc::new(Notify::new()));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Some((stream, address)) = accepted(listener.accept().await).await else { continue };
        let (acceptor, router, make_room, slots) =
            (acceptor.clone(), router.clone(), make_room.clone(), slots.clone());
        let is_crowded = move || slots.available_permits() < budget / 4;
        if is_crowded() {
            // The oldest idle connection goes. Its agent resumes the TLS session at its next heartbeat.
            make_room.notify_one();
        }
        let idle = 2 * server.settings().heartbeat.0 + IDLE_TIMEOUT;
        tokio::spawn(async move {
            let asked = SetOnce::new();
            let converse = async {
                let Ok(stream) = Box::pin(acceptor.accept(stream)).await else { return };
                let key =
                    stream.get_ref().1.peer_certificates().and_then(|chain| tls::key_in(chain.first()?).ok());
                let address = address.ip().to_canonical();
                let peer = Peer { name: format!("agent at {address}").into(), address: Some(address), key };
                let close = async {
                    asked.wait().await;
                    make_room.notified().await;
                };
                let on_event = |event| match event {
                    Event::Request => drop(asked.set(())),
                    Event::TooBusyToClose => make_room.notify_one(),
                };
                serve(stream, router, peer, idle, close, on_event).await;
            };
            let dawdle = async {
                sleep(FIRST_REQUEST[0]).await;
                if !asked.initialized() && !is_crowded() {
                    sleep(FIRST_REQUEST[1]).await;
                }
                if asked.initialized() {
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                () = converse => {}
                () = dawdle => {}
            }
            drop(slot);
        });
    }
}

pub async fn serve_operators(listener: UnixListener, router: Router) {
    let own = nix::unistd::Uid::effective().as_raw();
    loop {
        let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
        // The socket's mode says the same, but only from a moment after it appears.
        let Some(uid) = stream.peer_cred().ok().map(|peer| peer.uid()).filter(|&uid| uid == 0 || uid == own)
        else {
            continue;
        };
        let peer = Peer {
            name: format!("operator {}", saltward_salt::user_name(uid)).into(),
            address: None,
            key: None,
        };
        tokio::spawn(serve(stream, router.clone(), peer, IDLE_TIMEOUT, std::future::pending(), drop));
    }
}

pub async fn serve_plain(listener: TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(MOST_PLAIN_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Some((stream, address)) = accepted(listener.accept().await).await else { continue };
        let (router, peer) = (
            router.clone(),
            Peer { name: address.to_string().into(), address: Some(address.ip()), key: None },
        );
        tokio::spawn(async move {
            serve(stream, router, peer, IDLE_TIMEOUT, sleep(CLOSING_TIMEOUT), drop).await;
            drop(slot);
        });
    }
}

/// A failure to accept is a lack of descriptors or memory, which passes.
async fn accepted<T>(result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        tracing::warn!("cannot accept a connection: {error}");
        sleep(Duration::from_millis(250)).await;
    }
    result.ok()
}

enum Event {
    Request,
    /// It was told to close, and will once it has answered.
    TooBusyToClose,
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: Peer,
    idle: Duration,
    close: impl Future<Output = ()>,
    on_event: impl Fn(Event),
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        on_event(Event::Request);
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(16 * 1024);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => {}
        () = close => {
            connection.as_mut().graceful_shutdown();
            if timeout(Duration::ZERO, &mut connection).await.is_err() {
                on_event(Event::TooBusyToClose);
                timeout(CLOSING_TIMEOUT, connection).await.ok();
            }
        }
    }
}

/// How many connections of agents there is room for.
pub fn connection_budget() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, hard)| {
        let wanted = hard.min(MOST_CONNECTIONS + RESERVED_DESCRIPTORS).max(soft);
        setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted)
    });
    limit.saturating_sub(RESERVED_DESCRIPTORS).clamp(16, MOST_CONNECTIONS) as usize
}
