//! A key rotation that the server has asked for.

use std::thread::{self, JoinHandle};

use saltward_base::{Failure, Kind, Result, cli};
use saltward_proto::messages::{Outcome, Rotation};
use tokio::runtime::Builder;

use crate::enrol::{self, EnrolRequest, Purpose};
use crate::machine::Machine;
use crate::restart;

/// It has a thread of its own, since making a large key can take longer than several heartbeats.
#[derive(Default)]
pub struct AskedRotation {
    thread: Option<JoinHandle<Result<()>>>,
    /// Why the last one failed, until the server has been told.
    pub fault: Option<Failure>,
}

impl AskedRotation {
    pub fn begin(&mut self, machine: &Machine) {
        let machine = machine.clone();
        self.thread.get_or_insert_with(|| {
            thread::spawn(move || cli::block_on(Builder::new_current_thread(), rotate(&machine)))
        });
    }

    /// Takes in the result of one that has ended, and says whether there was one.
    pub fn collect(&mut self) -> bool {
        let Some(ended) = self.thread.take_if(|thread| thread.is_finished()) else { return false };
        let failure = ended.join().ok().and_then(Result::err);
        failure
            .iter()
            .for_each(|failure| tracing::error!(code = failure.code, "the key is not rotated: {failure}"));
        // For what passes by itself, the server asks again.
        self.fault = failure.filter(|failure| failure.kind != Kind::Unreachable);
        true
    }

    pub fn state(&self) -> Rotation {
        if self.thread.is_some() { Rotation::UnderWay } else { Rotation::Ready }
    }
}

async fn rotate(machine: &Machine) -> Result<()> {
    tracing::info!("the server asks for a new key");
    restart::check_unattended(machine).await?;
    let report =
        enrol::once(machine, &EnrolRequest { purpose: Purpose::Rotate, ..EnrolRequest::default() }).await?;
    if report.outcome.is_enrolled() {
        tracing::info!(id = %report.id, key = report.fingerprint.short(), "rotated the key");
        // The agent tries again, and says why it failed.
        restart::if_owed(machine).await.ok();
        return Ok(());
    }
    report.obstacle.filter(|_| report.outcome != Outcome::Waiting).map_or(Ok(()), Err)
}
