//! Resuming TLS sessions.

use std::io::{Read, Write};

use rustls::HandshakeKind::{Full, Resumed};
use saltward_tests::{Bare, Site, files};

#[test]
fn a_session_outlasts_a_planned_restart_and_is_authorised_afresh() {
    let mut site = Site::offline("");
    let key = site.enrolled("web1", "web").minion.key();
    let client = Bare::to(&site.server, &key);
    let heartbeat = || {
        let mut stream = client.connect();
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
