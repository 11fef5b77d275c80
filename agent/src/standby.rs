//! Heartbeats for as long as the agent's own work is stuck.
//!
//! That work reads Salt's config, the key files and the state, and waits for locks. Any of these can hang, on
//! a dead mount or a named pipe. A silent machine's key can be retired, so another thread then heartbeats.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use saltward_base::{Errands, lock};
use saltward_proto::messages::{FullHeartbeat, Heartbeat, Rotation};
use saltward_proto::pace::jittered;
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::lease::Leasing;
use crate::machine::Machine;
use crate::run::{FIRST_INTERVAL, interval_of};
use crate::session::Session;
use crate::state::State;

/// A heartbeat is overdue after half an interval, since the server acts on two. This is the least.
const MIN_DELAY: Duration = Duration::from_secs(1);

const STATE_TIMEOUT: Duration = Duration::from_millis(250);

const WARNING: &str = "the agent is waiting for a file, a lock or a request, so it only heartbeats. \
    If this lasts, check the disks and mounts of Salt's config, its pki_dir and the agent's state. \
    If a file there is a named pipe, replace it and restart the agent.";

pub struct Standby {
    /// `None` while the agent waits for the server, which would not answer a second heartbeat sooner.
    overdue_at: watch::Sender<Option<Instant>>,
    known: Mutex<Known>,
    takeover: Mutex<Option<Takeover>>,
    state_file: Errands,
}

/// What the agent had found out before it got stuck.
#[derive(Clone)]
struct Known {
    state: State,
    interval: Duration,
    restart_fault: Option<String>,
}

/// What the agent has missed while the standby heartbeated.
#[derive(Default)]
pub struct Takeover {
    /// The server says this only once.
    pub restart_minion: bool,
}

impl Standby {
    pub fn new() -> Self {
        let standby = Self {
            overdue_at: watch::Sender::new(None),
            known: Mutex::new(Known {
                state: State::default(),
                interval: FIRST_INTERVAL,
                restart_fault: None,
            }),
            takeover: Mutex::default(),
            state_file: Errands::new("the agent's state", STATE_TIMEOUT),
        };
        standby.expect_heartbeat(Instant::now(), FIRST_INTERVAL);
        standby
    }

    /// The agent is about to heartbeat itself.
    pub fn stand_down(&self, state: &State, restart_fault: Option<String>) {
        self.overdue_at.send_replace(None);
        let mut known = lock(&self.known);
        known.state.clone_from(state);
        known.restart_fault = restart_fault;
    }

    pub fn expect_heartbeat(&self, due: Instant, interval: Duration) {
        lock(&self.known).interval = interval;
        self.overdue_at.send_replace(Some(due.max(Instant::now()) + MIN_DELAY.max(interval / 2)));
    }

    /// `None` if the standby has done nothing since the last call.
    pub fn take_report(&self) -> Option<Takeover> {
        lock(&self.takeover).take()
    }

    /// Must run on a thread that touches no file.
    pub async fn watch(&self, machine: &Machine, run: u64) -> Infallible {
        let mut changes = self.overdue_at.subscribe();
        loop {
            let overdue_at = *changes.borrow_and_update();
            let take_over = async {
                let Some(overdue_at) = overdue_at else { return std::future::pending().await };
                sleep_until(overdue_at).await;
                self.heartbeat(machine, run).await
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                never = take_over => match never {},
            }
        }
    }

    async fn heartbeat(&self, machine: &Machine, run: u64) -> Infallible {
        let mut known = lock(&self.known).clone();
        let mut session = None;
        let mut leasing = Leasing::default();
        let mut has_warned = false;
        loop {
            let began = Instant::now();
            // Another process may have changed the key, or left.
            let machine = machine.clone();
            if let Ok(state) = self.state_file.run(move || machine.state()).await {
                if state.enrolment() != known.state.enrolment() {
                    leasing = Leasing::default();
                }
                known.state = state;
            }
            if Session::renew(&mut session, &known.state).is_ok()
                && let Some(Session { id, client, .. }) = session.as_deref()
            {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(code = "hung", "{WARNING}");
                    sd_notify::notify(&[NotifyState::Status(WARNING)]).ok();
                }
                lock(&self.takeover).get_or_insert_default();
                let heartbeat = FullHeartbeat {
                    beat: Heartbeat { id: id.clone(), run: Some(run), key_on_disk: None },
                    minion_runs: None,
                    // The server asks a busy agent for no new key.
                    rotation: Some(Rotation::UnderWay),
                    rotation_fault: None,
                    restart_fault: known.restart_fault.clone(),
                };
                if let Ok(pulse) = leasing.heartbeat(client, heartbeat, known.interval).await {
                    known.interval = interval_of(&pulse);
                    lock(&self.takeover).get_or_insert_default().restart_minion |= pulse.restart_minion;
                }
            }
            sleep_until(began + jittered(known.interval, 0.1)).await;
        }
    }
}
