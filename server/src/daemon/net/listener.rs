//! Accepting connections, within a budget.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use saltward_base::{Failure, IoContext, Kind, Result, durable};
use saltward_proto::tls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::Semaphore;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::budget::{Budget, MOST_PAGE_CONNECTIONS};
use super::http::Peer;

/// How long a connection may take to make its first request. While room is short it has only the first part.
const FIRST_REQUEST: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(7)];

/// How long a connection may be idle, on top of two heartbeats for an agent's.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection that has had its time may take to finish its request.
const CLOSING_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 60_000 });

const IDLE_TICK: Duration = Duration::from_millis(500);

const MOST_METRICS_CONNECTIONS: usize = 32;

/// Room for a fleet that connects at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 16_384;

/// How long a connection may stay.
#[derive(Clone, Copy)]
struct Terms {
    keep_alive: bool,
    idle: Duration,
    /// This also ends one whose client never reads its answer.
    lifetime: Duration,
}

impl Terms {
    const ONE_REQUEST: Self =
        Self { keep_alive: false, idle: IDLE_TIMEOUT, lifetime: Duration::from_secs(60) };
    const OPERATOR: Self = Self { lifetime: Duration::MAX, ..Self::kept(IDLE_TIMEOUT) };

    const fn kept(idle: Duration) -> Self {
        Self { keep_alive: true, idle, lifetime: Duration::from_secs(3600) }
    }
}

/// A port that is bound, and refuses connections until it is opened. An agent that was left waiting in
/// the backlog would time out there, and lose its session ticket.
pub struct Port {
    socket: TcpSocket,
    pub address: SocketAddr,
}

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            socket.local_addr().map(|address| Self { socket, address })
        };
        bind().map_err(|error| cannot_listen(address, &error))
    }

    pub fn open(self) -> Result<TcpListener> {
        self.socket.listen(BACKLOG).map_err(|error| cannot_listen(self.address, &error))
    }
}

fn cannot_listen(address: SocketAddr, error: &io::Error) -> Failure {
    Kind::Config
        .because("cannot-listen", format_args!("cannot listen on {address}: {error}"))
        .next("Free that port, or choose another.")
}

/// The caller holds the state folder's lock, so a socket that is there already is a dead server's.
pub fn bind_socket(path: &Path) -> Result<UnixListener> {
    durable::remove(path)?;
    let listener = UnixListener::bind(path).or_cannot("listen on", path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).or_cannot("protect", path)?;
    Ok(listener)
}

/// `on_idle` is called whenever there is room and nobody is left waiting, and several times a second while that lasts.
pub async fn serve_agents(
    listener: TcpListener,
    tls: rustls::ServerConfig,
    router: Router,
    budget: Budget,
    heartbeat: impl Fn() -> Duration,
    on_idle: impl Fn(),
) {
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let [slots, kept] = [budget.all, budget.kept].map(|count| Arc::new(Semaphore::new(count)));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        // Unconstrained, or the runtime's own rationing would pass for an empty queue.
        let mut caller = unconstrained(listener.accept()).now_or_never();
        if caller.is_none() {
            on_idle();
            caller = timeout(IDLE_TICK, listener.accept()).await.ok();
        }
        let Some(caller) = caller else { continue };
        let Some((stream, address)) = accepted(caller).await else { continue };
        let (acceptor, router, slots) = (acceptor.clone(), router.clone(), slots.clone());
        let is_crowded = move || slots.available_permits() < budget.all / 4;
        // Closing old connections for new ones would reuse none, since agents heartbeat in turn.
        let keeping = kept.clone().try_acquire_owned().ok();
        let terms = match keeping {
            Some(_) => Terms::kept(2 * heartbeat() + IDLE_TIMEOUT),
            None => Terms::ONE_REQUEST,
        };
        tokio::spawn(async move {
            let has_asked = AtomicBool::new(false);
            let answer = async {
                let Ok(stream) = Box::pin(acceptor.accept(stream)).await else { return };
                let key =
                    stream.get_ref().1.peer_certificates().and_then(|chain| tls::key_in(chain.first()?).ok());
                let address = address.ip().to_canonical();
                let peer = Peer::new(format!("agent at {address}"), Some(address), key);
                serve(stream, router, peer, terms, || has_asked.store(true, Ordering::Relaxed)).await;
            };
            let time_out_if_silent = async {
                sleep(FIRST_REQUEST[0]).await;
                if !has_asked.load(Ordering::Relaxed) && !is_crowded() {
                    sleep(FIRST_REQUEST[1]).await;
                }
                if has_asked.load(Ordering::Relaxed) {
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                () = answer => {}
                () = time_out_if_silent => {}
            }
            drop((slot, keeping));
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
        let peer = Peer::new(saltward_salt::user_name(uid), None, None);
        tokio::spawn(serve(stream, router.clone(), peer, Terms::OPERATOR, || {}));
    }
}

pub async fn serve_metrics(listener: TcpListener, router: Router) {
    serve_few(listener, None, router, MOST_METRICS_CONNECTIONS, Terms::ONE_REQUEST).await;
}

pub async fn serve_page(listener: TcpListener, tls: Option<rustls::ServerConfig>, router: Router) {
    let acceptor = tls.map(|tls| TlsAcceptor::from(Arc::new(tls)));
    serve_few(listener, acceptor, router, MOST_PAGE_CONNECTIONS, Terms::kept(IDLE_TIMEOUT)).await;
}

async fn serve_few(
    listener: TcpListener,
    acceptor: Option<TlsAcceptor>,
    router: Router,
    most: usize,
    terms: Terms,
) {
    let slots = Arc::new(Semaphore::new(most));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Some((stream, address)) = accepted(listener.accept().await).await else { continue };
        let peer = Peer::new(address.to_string(), Some(address.ip().to_canonical()), None);
        let (acceptor, router) = (acceptor.clone(), router.clone());
        tokio::spawn(async move {
            match acceptor {
                None => serve(stream, router, peer, terms, || {}).await,
                Some(acceptor) => {
                    let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, acceptor.accept(stream)).await else { return };
                    serve(stream, router, peer, terms, || {}).await;
                }
            }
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

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: Peer,
    terms: Terms,
    on_request: impl Fn(),
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        on_request();
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .keep_alive(terms.keep_alive)
        .header_read_timeout(terms.idle)
        .max_buf_size(16 * 1024);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(terms.lifetime, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        // A reply that has just been made still gets its time to be sent.
        let mut was_at_work = peer.is_at_work();
        while timeout(CLOSING_TIMEOUT, &mut connection).await.is_err() && was_at_work {
            was_at_work = peer.is_at_work();
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::Extension;
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn only_an_operators_request_outlasts_its_connections_lifetime() {
        let long = async |Extension(peer): Extension<Peer>| {
            let _at_work = peer.take_time();
            sleep(50 * CLOSING_TIMEOUT).await;
        };
        let router = Router::new().route("/long", get(long)).route("/hung", get(std::future::pending::<()>));
        for (path, is_answered) in [("/long", true), ("/hung", false)] {
            let ((mut client, stream), mut reply) = (tokio::io::duplex(1024), String::new());
            client.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            let terms = Terms { lifetime: CLOSING_TIMEOUT, ..Terms::ONE_REQUEST };
            serve(stream, router.clone(), Peer::new("test", None, None), terms, || {}).await;
            client.read_to_string(&mut reply).await.unwrap();
            assert_eq!(reply.starts_with("HTTP/1.1 200"), is_answered, "{path}");
        }
    }
}
