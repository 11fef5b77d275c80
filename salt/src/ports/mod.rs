//! The master's two network ports, reached from its own host as Salt's commands and minions reach them.

mod zmtp;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{SinkExt, StreamExt};
use rmpv::Value;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use saltward_base::Errands;
use saltward_proto::tls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use crate::bus::Stream;
use crate::config::{MasterConfig, TlsFiles};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The replies that saltward asks for have a few kilobytes.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Salt 3006.12 and later can be told to refuse any lower version of their protocol.
const PROTOCOL_VERSION: u8 = 3;

/// Sends a request that needs no minion's key to `ret_port`, and returns the master's reply.
pub(crate) async fn request(master: &MasterConfig, load: &serde_json::Value) -> io::Result<Value> {
    let request = serde_json::json!({ "enc": "clear", "load": load, "version": PROTOCOL_VERSION });
    let port = Port { master, number: master.port };
    match Transport::of(master)? {
        Transport::ZeroMq => unpack(&port.zeromq("REQ").await?.request(&pack(&request)?).await?),
        Transport::Tcp => {
            let mut stream = port.stream().await?;
            stream.write_all(&pack(&serde_json::json!({ "head": { "mid": 1 }, "body": request }))?).await?;
            Ok(read_frame(&mut stream).await?["body"].clone())
        }
        Transport::WebSocket => {
            let mut socket = port.web_socket().await?;
            socket.send(Message::binary(pack(&request)?)).await.map_err(io::Error::other)?;
            unpack(&next_message(&mut socket).await?)
        }
    }
}

/// How many bytes come out of `publish_port`, piece by piece. Jobs are encrypted, so no more can be told of them.
pub(crate) type Publications = BoxStream<'static, io::Result<u64>>;

/// Takes a place among the minions.
pub(crate) async fn subscribe(master: &MasterConfig) -> io::Result<Publications> {
    let port = Port { master, number: master.publish_port };
    Ok(match Transport::of(master)? {
        Transport::ZeroMq => {
            let mut socket = port.zeromq("SUB").await?;
            socket.subscribe_to_all().await?;
            try_unfold(socket, |mut socket| async move { Ok(Some((socket.next_length().await?, socket))) })
                .boxed()
        }
        Transport::Tcp => try_unfold(port.stream().await?, |mut stream| async move {
            match stream.read(&mut [0; 4096]).await? {
                0 => Err(closed()),
                length => Ok(Some((length as u64, stream))),
            }
        })
        .boxed(),
        Transport::WebSocket => try_unfold(port.web_socket().await?, |mut socket| async move {
            Ok(Some((next_message(&mut socket).await?.len() as u64, socket)))
        })
        .boxed(),
    })
}

/// Whether a job for a list or a pattern goes only to the minions that it names, and so never to a subscriber.
pub(crate) fn filters_publications(master: &MasterConfig) -> bool {
    matches!(Transport::of(master), Ok(Transport::Tcp))
}

enum Transport {
    ZeroMq,
    Tcp,
    WebSocket,
}

impl Transport {
    fn of(master: &MasterConfig) -> io::Result<Self> {
        match master.transport.as_str() {
            "zeromq" => Ok(Self::ZeroMq),
            "tcp" => Ok(Self::Tcp),
            "ws" => Ok(Self::WebSocket),
            other => Err(io::Error::other(format!("saltward does not speak the transport {other}"))),
        }
    }
}

struct Port<'a> {
    master: &'a MasterConfig,
    number: u16,
}

impl Port<'_> {
    /// The address that the master is bound to, or loopback if it is bound to all.
    fn address(&self) -> String {
        let interface = self.master.interface.trim_matches(['[', ']']);
        let port = self.number;
        match interface.parse() {
            Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => format!("127.0.0.1:{port}"),
            Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => format!("[::1]:{port}"),
            Ok(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{interface}:{port}"),
        }
    }

    /// Salt's `ssl` option does not apply to ZeroMQ.
    async fn zeromq(&self, kind: &str) -> io::Result<zmtp::Socket> {
        self.in_time(async {
            zmtp::Socket::open(Box::new(TcpStream::connect(self.address()).await?), kind).await
        })
        .await
    }

    async fn stream(&self) -> io::Result<Box<dyn Stream>> {
        self.in_time(async {
            let stream = TcpStream::connect(self.address()).await?;
            let Some(files) = self.master.tls_files.clone() else {
                return Ok(Box::new(stream) as Box<dyn Stream>);
            };
            let folder = Errands::new("the files of the master's ssl option", CONNECT_TIMEOUT);
            let config = folder.run(move || Ok(tls_config(&files))).await.map_err(io::Error::other)??;
            let name = ServerName::from(stream.peer_addr()?.ip());
            Ok(Box::new(tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
        })
        .await
    }

    async fn web_socket(&self) -> io::Result<WebSocketStream<Box<dyn Stream>>> {
        let upgrade =
            tokio_tungstenite::client_async(format!("ws://{}/ws", self.address()), self.stream().await?);
        self.in_time(async { Ok(upgrade.await.map_err(io::Error::other)?.0) }).await
    }

    async fn in_time<T>(&self, connecting: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let result = timeout(CONNECT_TIMEOUT, connecting).await;
        let result = result.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
        result.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot connect to {}: {error}", self.address()))
        })
    }
}

/// Shows the master its own certificate, as Salt's commands do, and trusts no other.
fn tls_config(files: &TlsFiles) -> io::Result<rustls::ClientConfig> {
    let unreadable =
        |path: &PathBuf, error| io::Error::other(format!("cannot read {}: {error}", path.display()));
    let chain: Vec<_> = CertificateDer::pem_file_iter(&files.certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(&files.certificate, error))?;
    let key = PrivateKeyDer::from_pem_file(&files.key).map_err(|error| unreadable(&files.key, error))?;
    let pins: Vec<_> = chain.iter().take(1).flat_map(tls::key_in).collect();
    let own = CertifiedKey::from_der(chain, key, &tls::provider()).map_err(io::Error::other)?;

    let mut config = tls::client_config(&pins, None).map_err(io::Error::other)?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
    config.alpn_protocols.clear();
    Ok(config)
}

/// On `tcp` no length comes first, so a frame has ended once it can be parsed.
async fn read_frame(stream: &mut Box<dyn Stream>) -> io::Result<Value> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_REPLY_BYTES {
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(closed());
        }
        match unpack(&bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            frame => return frame,
        }
    }
    Err(io::Error::other("its reply is too long"))
}

async fn next_message(socket: &mut WebSocketStream<Box<dyn Stream>>) -> io::Result<Vec<u8>> {
    while let Some(message) = socket.next().await {
        if let Message::Binary(bytes) = message.map_err(io::Error::other)? {
            return Ok(bytes.into());
        }
    }
    Err(closed())
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the master closed the connection")
}

fn pack(value: &serde_json::Value) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

pub(crate) fn unpack(mut bytes: &[u8]) -> io::Result<Value> {
    Ok(rmpv::decode::read_value(&mut bytes)?)
}
