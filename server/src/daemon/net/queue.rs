//! The way to the writer for requests from the network, which anyone can send.
//!
//! One of them at a time waits among the timers and the operators, and addresses take turns at being that one.
//! After a request that changed nothing, its address waits three times as long as the request took.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::limiter::network_of;

/// Addresses share this many lines, so that there is nothing to keep for each.
const LINES: u64 = 256;

const REST: u32 = 3;

/// A request that took longer mostly waited for others.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct RequestQueue {
    lines: Vec<Arc<Mutex<()>>>,
    long_line: Arc<Mutex<()>>,
    hasher: RandomState,
    front: Mutex<()>,
}

impl Default for RequestQueue {
    fn default() -> Self {
        Self {
            lines: (0..LINES).map(|_| Arc::default()).collect(),
            long_line: Arc::default(),
            hasher: RandomState::new(),
            front: Mutex::default(),
        }
    }
}

impl RequestQueue {
    /// Runs `request` in its turn. It says whether it was of any use.
    pub async fn pass<T>(&self, address: Option<IpAddr>, request: impl Future<Output = (T, bool)>) -> T {
        let line = &self.lines[(self.hasher.hash_one(address.map(network_of)) % LINES) as usize];
        let (line, _front) = (line.clone().lock_owned().await, self.front.lock().await);
        let began = Instant::now();
        let (result, was_of_use) = request.await;
        if !was_of_use {
            rest(line, began);
        }
        result
    }

    /// For a request that takes many turns, and so must not keep the others waiting.
    pub async fn pass_slowly<T>(&self, request: impl Future<Output = T>) -> T {
        let (line, began) = (self.long_line.clone().lock_owned().await, Instant::now());
        let result = request.await;
        rest(line, began);
        result
    }
}

/// Holds up the next in `line`, and not the answer.
fn rest(line: OwnedMutexGuard<()>, began: Instant) {
    let rest = tokio::time::sleep((REST * began.elapsed()).min(LONGEST_REST));
    tokio::spawn(async move {
        rest.await;
        drop(line);
    });
}
