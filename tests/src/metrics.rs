//! A server's metrics port.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::{free_port, wait_for};

pub struct Metrics(u16);

impl Default for Metrics {
    fn default() -> Self {
        Self(free_port())
    }
}

impl Metrics {
    /// The line of server.toml that opens it.
    pub fn setting(&self) -> String {
        format!("metrics-listen = '127.0.0.1:{}'\n", self.0)
    }

    /// The body of a reply, which must be a 200.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let mut stream = wait_for("the metrics port", || TcpStream::connect(("127.0.0.1", self.0)).ok());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert_eq!(head.split(' ').nth(1), Some("200"), "{reply}");
        body.to_owned()
    }

    /// `name` has its labels, and no `saltward_`.
    #[track_caller]
    pub fn value(&self, name: &str) -> Option<u64> {
        let start = format!("saltward_{name} ");
        self.get("/metrics").lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    #[track_caller]
    pub fn heartbeats(&self) -> u64 {
        self.value("heartbeats_total").unwrap()
    }

    #[track_caller]
    pub fn datagram_heartbeats(&self) -> u64 {
        self.value("datagram_heartbeats_total").unwrap()
    }
}
