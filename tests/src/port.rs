//! Loopback ports that no other test will take.

use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Mutex;

use tokio::net::TcpSocket;

/// Below the kernel's ephemeral range, so that no client borrows a port while its server restarts.
const PORTS: Range<u16> = 26000..32000;

/// An abstract socket is a lock that other test processes see, and that ends with this one.
static CLAIMS: Mutex<Vec<UnixListener>> = Mutex::new(Vec::new());

pub fn free_port() -> u16 {
    for port in PORTS {
        let name = SocketAddr::from_abstract_name(format!("saltward-test-port-{port}")).unwrap();
        let Ok(claim) = UnixListener::bind_addr(&name) else { continue };
        // It does not listen: a child that another thread is just starting would keep the port taken.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if probe.bind(([127, 0, 0, 1], port).into()).is_ok() {
            CLAIMS.lock().unwrap().push(claim);
            return port;
        }
    }
    panic!("no free port in {PORTS:?}");
}
