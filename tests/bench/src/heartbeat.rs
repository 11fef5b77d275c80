//! The server's CPU for one heartbeat, beside Consul's for one TTL check.

use std::time::Duration;

use futures_util::future::join_all;
use saltward_proto::Token;
use saltward_tests::consul::Consul;
use saltward_tests::{Sandbox, Site};
use serde_json::json;
use tokio::net::TcpStream;

use crate::commands::DEFAULT_TIMERS;
use crate::keys::keys;
use crate::measure::{block_on, compare, cpu};
use crate::minion::{exchange, http_request, minions};

/// Each sends its next request when it has the answer to the last.
const CONNECTIONS: usize = 64;
const EACH: u32 = 2000;

pub fn beside_consul() {
    compare("server CPU for a heartbeat", saltward(), "Consul's TTL check", consul(), Some(3.0));
}

fn cpu_for_each(pid: u32, work: impl FnOnce()) -> Duration {
    let before = cpu(pid);
    work();
    (cpu(pid) - before) / (CONNECTIONS as u32 * EACH)
}

fn saltward() -> Duration {
    let site = Site::offline(DEFAULT_TIMERS);
    let token: Token = site.server.token("--match *").parse().unwrap();
    let mut minions = minions(&keys(CONNECTIONS), &token, site.server.port);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(join_all(minions.iter_mut().map(async |minion| minion.enrol(&token).await.unwrap())));
    cpu_for_each(site.server.pid(), || {
        runtime.block_on(join_all(minions.iter_mut().map(async |minion| {
            for _ in 0..EACH {
                assert!(minion.heartbeat().await.unwrap().enrolled);
            }
        })));
    })
}

pub fn consul() -> Duration {
    let consul = Consul::start(&Sandbox::default());
    for number in 0..CONNECTIONS {
        consul.put(
            "agent/check/register",
            &json!({"Name": format!("c{number}"), "TTL": "90s", "Status": "passing"}),
        );
    }
    let (address, header) =
        (&consul.url()["http://".len()..], format!("x-consul-token: {}\r\n", consul.admin_token()));
    cpu_for_each(consul.pid(), || {
        block_on(join_all((0..CONNECTIONS).map(async |number| {
            let request = http_request("PUT", &format!("/v1/agent/check/pass/c{number}"), &header, "");
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            for _ in 0..EACH {
                exchange(&mut stream, &request).await.unwrap();
            }
        })));
    })
}
