//! Requests that the real agent would never make.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use saltward_proto::{Token, tls};
use serde_json::Value;

use crate::{Key, Server};

fn tls_config(server: &Server, key: Option<&Key>) -> ClientConfig {
    let token: Token = server.token("--public").parse().unwrap();
    let key = key.map(|key| saltward_salt::KeyPair::from_pem(&key.private).unwrap().unwrap());
    let identity = key.map(|key| key.tls_identity().unwrap());
    tls::client_config(&token.contact.pins, identity.as_ref()).unwrap()
}

/// TLS with no HTTP on top. Each connection offers the session of the last.
pub struct Bare {
    config: Arc<ClientConfig>,
    port: u16,
}

impl Bare {
    pub fn to(server: &Server, key: &Key) -> Self {
        Self { config: tls_config(server, Some(key)).into(), port: server.port }
    }

    pub fn connect(&self) -> StreamOwned<ClientConnection, TcpStream> {
        let host = IpAddr::from(Ipv4Addr::LOCALHOST);
        let socket = TcpStream::connect((host, self.port)).unwrap();
        socket.set_read_timeout(Some(crate::wait::PATIENCE)).unwrap();
        StreamOwned::new(ClientConnection::new(self.config.clone(), host.into()).unwrap(), socket)
    }

    /// Sends a heartbeat on a new connection. Returns how that began, and whether the key is enrolled as `id`.
    pub fn heartbeat(&self, id: &str) -> (HandshakeKind, bool) {
        let mut stream = self.connect();
        let head = "POST /v1/heartbeat HTTP/1.1\r\nhost: any\r\nconnection: close";
        let body = serde_json::json!({ "id": id }).to_string();
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        (stream.conn.handshake_kind().unwrap(), reply.contains(r#""enrolled":true"#))
    }
}

pub struct Wire {
    client: reqwest::Client,
    base: String,
    bearer: Option<String>,
    runtime: tokio::runtime::Runtime,
}

impl Wire {
    /// Connects with `key` as its client certificate, or with none.
    pub fn to(server: &Server, key: Option<&Key>) -> Self {
        let tls = tls_config(server, key);
        Self {
            client: reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap(),
            base: format!("https://127.0.0.1:{}", server.port),
            bearer: None,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        }
    }

    /// Sends `token` as an operator's credential.
    pub fn bearing(self, token: &str) -> Self {
        Self { bearer: Some(token.to_owned()), ..self }
    }

    /// The status and the body of the reply.
    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        self.try_post(path, body).unwrap()
    }

    /// Fails if the connection does, as it may at a crowded server.
    pub fn try_post(&self, path: &str, body: &Value) -> reqwest::Result<(u16, Value)> {
        self.runtime.block_on(async {
            let request = self.client.post(format!("{}{path}", self.base)).json(body);
            let response =
                self.bearer.iter().fold(request, |request, token| request.bearer_auth(token)).send().await?;
            Ok((response.status().as_u16(), response.json().await?))
        })
    }

    /// The status and the code of a reply that must be an error.
    #[track_caller]
    pub fn refusal(&self, path: &str, body: &Value) -> (u16, String) {
        let (status, reply) = self.post(path, body);
        (status, reply["error"]["code"].as_str().unwrap_or_else(|| panic!("no error: {reply}")).to_owned())
    }
}
