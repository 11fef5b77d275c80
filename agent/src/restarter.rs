//! The running agent's restarts. A minion can take minutes to start, and heartbeats must go on meanwhile.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use saltward_base::{Failure, lock};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::machine::Machine;
use crate::restart::{self, Restart};

/// How long after a failed restart it is tried again.
const RETRY: Duration = Duration::from_secs(60);

/// How often a restart that is put off is considered again.
const RECHECK: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Restarter {
    task: Option<JoinHandle<()>>,
    failure: Arc<Mutex<Option<Failure>>>,
}

impl Restarter {
    /// Restarts the minion if that is owed, until it has worked. Each failure is `news`.
    pub fn begin(&mut self, machine: &Machine, news: &Arc<Notify>) {
        if self.task.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let (machine, news, last) = (machine.clone(), news.clone(), self.failure.clone());
        self.task = Some(tokio::spawn(async move {
            let mut restarted_for = None;
            loop {
                match restart::if_still_owed(&machine, &mut restarted_for).await {
                    Ok(Restart::NotOwed) => break,
                    Ok(Restart::PutOff) => sleep(RECHECK).await,
                    Err(failure) => {
                        tracing::error!(code = failure.code, "{failure}");
                        *lock(&last) = Some(failure);
                        news.notify_one();
                        sleep(RETRY).await;
                    }
                }
            }
            *lock(&last) = None;
        }));
    }

    pub fn has_begun(&self) -> bool {
        self.task.is_some()
    }

    pub fn forget_if_finished(&mut self) {
        self.task.take_if(|task| task.is_finished());
    }

    pub fn failure(&self) -> Option<Failure> {
        lock(&self.failure).clone()
    }
}
