//! Resuming TLS sessions.

use rustls::HandshakeKind::{Full, Resumed};
use saltward_tests::{Bare, Site, files};

#[test]
fn a_session_outlasts_a_planned_restart_and_is_authorised_afresh() {
    let mut site = Site::offline("");
    let key = site.enrolled("web1", "web").minion.key();
    let client = Bare::to(&site.server, &key);
    let heartbeat = || client.heartbeat("web1");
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
