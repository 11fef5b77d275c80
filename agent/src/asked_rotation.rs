//! A key rotation that the server has asked for.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use saltward_base::{Failure, Kind, Result, cli};
use saltward_proto::messages::Outcome;
use tokio::runtime::Builder;
use tokio::sync::Notify;

use crate::enrol::{self, EnrolRequest, Purpose};
use crate::machine::Machine;
use crate::restart;

/// It has a thread of its own, since making a large key can take longer than several heartbeats.
#[derive(Default)]
pub struct AskedRotation {
    result: Option<Receiver<Result<()>>>,
    /// Why the last one failed, until the server has been told.
    pub fault: Option<Failure>,
}

impl AskedRotation {
    /// Its end is `news`.
    pub fn begin(&mut self, machine: &Machine, news: &Arc<Notify>) {
        self.result.get_or_insert_with(|| {
            let (machine, news, (sender, result)) = (machine.clone(), news.clone(), mpsc::channel());
            std::thread::spawn(move || {
                sender.send(cli::block_on(Builder::new_current_thread(), rotate(&machine))).ok();
                news.notify_one();
            });
            result
        });
    }

    /// Takes in the result of one that has ended, and says whether there was one.
    pub fn collect(&mut self) -> bool {
        let Some(result) = self.result.as_ref().and_then(|result| result.try_recv().ok()) else {
            return false;
        };
        let failure =
            result.inspect_err(|it| tracing::error!(code = it.code, "the key is not rotated: {it}")).err();
        // For what passes by itself, the server asks again.
        (self.result, self.fault) = (None, failure.filter(|failure| failure.kind != Kind::Unreachable));
        true
    }

    pub fn is_under_way(&self) -> bool {
        self.result.is_some()
    }
}

async fn rotate(machine: &Machine) -> Result<()> {
    tracing::info!("the server asks for a new key");
    restart::check_unattended(machine).await?;
    let report =
        enrol::once(machine, &EnrolRequest { purpose: Purpose::Rotate, ..EnrolRequest::default() }).await?;
    if report.outcome.is_enrolled() {
        tracing::info!(id = %report.id, key = report.fingerprint.short(), "rotated the key");
        return Ok(());
    }
    report.obstacle.filter(|_| report.outcome != Outcome::Waiting).map_or(Ok(()), Err)
}
