//! An agent for the load generator: the real protocol and TLS settings, on the least possible HTTP.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use saltward_proto::datagram::Lease;
use saltward_proto::messages::{
    Enroll, Enrolment, FullHeartbeat, Heartbeat, LeasingHeartbeat, Pulse, Request, Rotation,
};
use saltward_proto::{KeyId, MinionId, Token, tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::keys::{Key, in_parallel};

/// The agent's own, which covers the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How many loopback addresses a fleet is spread over.
pub const SOURCES: usize = 32;

/// As long as a real agent's.
pub const RUN: u64 = 1 << 52;

pub struct Minion {
    pub id: MinionId,
    pub source: Ipv4Addr,
    pub port: u16,
    pub connection: Option<Box<TlsStream<TcpStream>>>,
    public: String,
    key: KeyId,
    tls: TlsConnector,
}

pub fn name(number: usize) -> String {
    format!("web{number:06}")
}

pub fn source(number: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 1, 1 + (number % SOURCES) as u8)
}

/// One for each key.
pub fn minions(keys: &[Key], token: &Token, port: u16) -> Vec<Minion> {
    in_parallel(&keys.iter().enumerate().collect::<Vec<_>>(), |&(number, key)| {
        let identity = tls::Identity::from_pkcs8(&key.pkcs8).unwrap();
        Minion {
            id: name(number).parse().unwrap(),
            source: source(number),
            port,
            connection: None,
            public: key.public.clone(),
            key: identity.id(),
            tls: Arc::new(tls::client_config(&token.contact.pins, Some(&identity)).unwrap()).into(),
        }
    })
}

impl Minion {
    pub async fn enrol(&mut self, token: &Token) -> io::Result<Enrolment> {
        let (id, public_key, secret) = (self.id.clone(), self.public.clone(), token.secret.clone());
        self.ask(&Enroll { id, public_key, secret, endorsement: None, run: None, is_repeat: false }).await
    }

    pub async fn heartbeat(&mut self) -> io::Result<Pulse> {
        self.ask(&self.full_heartbeat()).await
    }

    /// A heartbeat that asks for one. Like the agent, it then has no use for its connection.
    pub async fn lease(&mut self) -> io::Result<Option<Lease>> {
        let reply = self.ask(&LeasingHeartbeat { full: self.full_heartbeat(), wants_lease: true }).await;
        self.connection = None;
        Ok(reply?.lease)
    }

    fn full_heartbeat(&self) -> FullHeartbeat {
        FullHeartbeat {
            beat: Heartbeat { id: self.id.clone(), run: Some(RUN), key_on_disk: Some(self.key) },
            minion_runs: Some(true),
            rotation: Some(Rotation::Ready),
            rotation_fault: None,
            restart_fault: None,
        }
    }

    pub async fn ask<R: Request>(&mut self, request: &R) -> io::Result<R::Reply> {
        let body = self.send(http_request("POST", R::PATH, "", &serde_json::to_string(request)?)).await?;
        Ok(serde_json::from_slice(&body)?)
    }

    pub async fn get(&mut self, path: &str) -> io::Result<()> {
        self.send(http_request("GET", path, "", "")).await.map(drop)
    }

    /// Like the agent, it keeps its connection, and tries a new one if that has been closed.
    async fn send(&mut self, message: String) -> io::Result<Vec<u8>> {
        if let Some(mut kept) = self.connection.take()
            && let Ok(body) = exchange(&mut kept, &message).await
        {
            self.connection = Some(kept);
            return Ok(body);
        }
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.set_reuseaddr(true)?;
        socket.bind((self.source, 0).into())?;
        let server = SocketAddr::from((Ipv4Addr::LOCALHOST, self.port));
        let connect = async { self.tls.connect(server.ip().into(), socket.connect(server).await?).await };
        let mut stream = Box::new(Box::pin(timeout(CONNECT_TIMEOUT, connect)).await??);
        let body = exchange(&mut stream, &message).await?;
        self.connection = Some(stream);
        Ok(body)
    }

    /// Waits until `time`, and meanwhile gives up a connection that the server closes.
    pub async fn rest_until(&mut self, time: tokio::time::Instant) {
        if let Some(kept) = &mut self.connection
            && tokio::time::timeout_at(time, kept.read_u8()).await.is_ok()
        {
            self.connection = None;
        }
        tokio::time::sleep_until(time).await;
    }
}

pub fn http_request(method: &str, path: &str, headers: &str, body: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\ncontent-type: application/json\r\naccept: */*\r\nuser-agent: saltward-agent/0.2.0\r\n\
         host: 127.0.0.1\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Returns the body of a reply with status 200.
pub async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &str,
) -> io::Result<Vec<u8>> {
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut reply = Vec::with_capacity(1024);
    while stream.read_buf(&mut reply).await? > 0 {
        let Some(end) = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { continue };
        let head = String::from_utf8_lossy(&reply[..end]).to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        if reply.len() - end - 4 >= length.unwrap_or(0) {
            let body = reply.split_off(end + 4);
            return if head.starts_with("http/1.1 200") { Ok(body) } else { Err(io::Error::other(head)) };
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
