//! Resuming TLS sessions.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::HandshakeKind::{Full, Resumed};
use rustls::{ClientConnection, StreamOwned};
use saltward_proto::{Token, tls};
use saltward_tests::{Site, files};

#[test]
fn a_session_outlasts_a_planned_restart_and_is_authorised_afresh() {
    let mut site = Site::offline("");
    let key = site.enrolled("web1", "web").minion.key();
    let identity = saltward_salt::KeyPair::from_pem(&key.private).unwrap().unwrap().tls_identity().unwrap();
    let token: Token = site.server.token("--public").parse().unwrap();
    let config = Arc::new(tls::client_config(&token.contact.pins, Some(&identity)).unwrap());
    let address = (IpAddr::from(Ipv4Addr::LOCALHOST), site.server.port);
    let heartbeat = || {
        let connection = ClientConnection::new(config.clone(), address.0.into()).unwrap();
        let mut stream = StreamOwned::new(connection, TcpStream::connect(address).unwrap());
        let (body, mut reply) = (r#"{"id":"web1"}"#, String::new());
        let head = "POST /v1/heartbeat HTTP/1.1\r\nhost: any\r\nconnection: close";
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (stream.conn.handshake_kind().unwrap(), reply.contains(r#""enrolled":true"#))
    };
    assert_eq!(heartbeat(), (Full, true));

    site.server.stop();
    site.server.start();
    assert!(!files::names(&site.server.state_dir()).iter().any(|name| name.contains("ticket")));
    assert_eq!(heartbeat(), (Resumed, true));

    site.server.kill();
    site.server.start();
    assert_eq!(heartbeat(), (Full, true));

    site.server.run("retire web1").succeeds();
    assert_eq!(heartbeat(), (Resumed, false));
}
