//! How long a new SSH key takes to reach a whole pool, and how many bytes that costs.
//!
//! Every member speaks the real protocol with a key of its own, through a relay that counts bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use saltward_proto::Token;
use saltward_proto::ssh::{AwaitChanges, Changes, Keys, Publish, SshKey};
use saltward_tests::{Site, files, wait_until};
use ssh_key::{Algorithm, PrivateKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::keys::{Key, keys};
use crate::measure::{block_on, goal};
use crate::minion::{Minion, minions};

const SIZES: [usize; 3] = [250, 500, 1000];
const ROUNDS: usize = 5;

/// The pause between rounds, in which the members ask again.
const REST: Duration = Duration::from_secs(2);

/// Publishes a new host key and a new user key, and returns the host key.
async fn publish(member: &mut Minion) -> SshKey {
    let new = || {
        SshKey::new(PrivateKey::random(&mut rand::rng(), Algorithm::Ed25519).unwrap().public_key()).unwrap()
    };
    let host = new();
    let keys = Keys { host: [host.clone()].into(), users: [("deploy".parse().unwrap(), new())].into() };
    member.ask(&Publish { id: member.id.clone(), keys, addresses: Vec::new() }).await.unwrap();
    host
}

async fn await_changes(member: &mut Minion, after: &Changes) -> Changes {
    let request = AwaitChanges {
        id: member.id.clone(),
        cursor: after.cursor.clone(),
        has_published: true,
        is_first: false,
    };
    member.ask(&request).await.unwrap()
}

/// Returns the relay's port.
async fn relay(server_port: u16, bytes: Arc<AtomicU64>) -> u16 {
    async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, bytes: Arc<AtomicU64>) {
        let mut buffer = vec![0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            bytes.fetch_add(length as u64, Ordering::Relaxed);
            if to.write_all(&buffer[..length]).await.is_err() {
                break;
            }
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(("127.0.0.1", server_port)).await.unwrap();
            [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
            tokio::spawn(pump(near_in, far_out, bytes.clone()));
            tokio::spawn(pump(far_in, near_out, bytes.clone()));
        }
    });
    port
}

async fn measure(keys: &[Key]) {
    let site = Site::offline("heartbeat = '30s'\n[pools.web]\nshare-ssh-keys = true");
    let token: Token = site.server.token("--match '*' --pool web").parse().unwrap();
    let bytes = Arc::new(AtomicU64::new(0));
    let port = relay(site.server.port, bytes.clone()).await;
    let mut members = minions(&keys[1..], &token, port);
    for member in &mut members {
        assert!(member.enrol(&token).await.unwrap().outcome.is_enrolled());
        publish(member).await;
    }
    // A second connection for those that will publish again.
    let (mut publishers, others) = (minions(&keys[1..=ROUNDS], &token, port), members.len());

    // One member is the real agent, which is done only when its file is written.
    let mut real = site.enrolled("web0", "web");
    let known_hosts = real.root.join("known_hosts");
    files::append(&real.config_file(), &format!("[ssh]\nknown-hosts = '{}'\n", known_hosts.display()));
    real.start_agent();
    wait_until("the real agent's file", || known_hosts.exists());
    let before = bytes.load(Ordering::Relaxed);
    let everyone = await_changes(&mut members[0], &Changes::default()).await;
    let to_join = bytes.load(Ordering::Relaxed) - before;
    assert_eq!(everyone.changes.len(), keys.len());

    let (tell, mut heard) = mpsc::unbounded_channel();
    let mut waiting = tokio::task::JoinSet::new();
    for mut member in members {
        let (tell, mut last) =
            (tell.clone(), Changes { cursor: everyone.cursor.clone(), ..Changes::default() });
        waiting.spawn(async move {
            loop {
                last = await_changes(&mut member, &last).await;
                let news = last
                    .changes
                    .iter()
                    .flat_map(|change| &change.member)
                    .flat_map(|member| member.keys.host.clone());
                news.for_each(|key| drop(tell.send(key)));
            }
        });
    }

    let (mut times, mut costs) = (Vec::new(), Vec::new());
    tokio::time::sleep(REST).await;
    for publisher in &mut publishers {
        let (began, before) = (Instant::now(), bytes.load(Ordering::Relaxed));
        let key = publish(publisher).await;
        for _ in 0..others {
            assert_eq!(heard.recv().await.as_ref(), Some(&key));
        }
        while !files::read(&known_hosts).contains(&key.to_string()) {
            assert!(began.elapsed() < Duration::from_secs(60), "the real agent never wrote the key");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        times.push(began.elapsed());
        tokio::time::sleep(REST).await;
        costs.push(bytes.load(Ordering::Relaxed) - before);
    }
    times.sort();
    costs.sort();
    let (size, median, slowest, cost) = (keys.len(), times[ROUNDS / 2], times[ROUNDS - 1], costs[ROUNDS / 2]);
    println!(
        "{size} members: median {median:.0?}; {cost} bytes for a new key, or {} each; {to_join} to join",
        cost / others as u64
    );
    goal("under 2 s", format_args!("{slowest:.0?}"), slowest.as_secs() < 2);
}

pub fn new_key_in_a_pool() {
    let keys = keys(SIZES[SIZES.len() - 1]);
    for size in SIZES {
        block_on(measure(&keys[..size]));
    }
}
