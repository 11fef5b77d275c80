//! Enrolment: asking until there is an answer. One try is an [`attempt::Attempt`].

mod attempt;
mod settle;

use std::time::Duration;

use attempt::Attempt;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::Outcome;
use saltward_proto::{MinionId, Token};
use saltward_salt::Fingerprint;
use serde::Serialize;

use crate::machine::Machine;
use crate::patience::Patience;

/// How long to wait for a server, or for an id to come free, unless told.
pub const USUAL_WAIT: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub id: Option<MinionId>,
    /// A token that was given for this very enrolment.
    pub token: Option<Token>,
    pub purpose: Purpose,
    /// A minion that has worked is waiting to start, so the server gets only moments.
    pub is_hurried: bool,
    /// Rotate even if some master may not learn of the new key.
    pub is_forced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Enrol,
    /// The minion is about to start. If this id and key have enrolled before, no server is needed.
    Gate,
    Rotate,
    /// The running agent mends what has changed. It uses only what is in the state.
    Mend,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub id: MinionId,
    pub outcome: Outcome,
    pub fingerprint: Fingerprint,
    #[serde(rename = "error", skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Failure>,
    #[serde(skip)]
    pub retry_after: Duration,
}

pub async fn once(machine: &Machine, wish: &Wish) -> Result<Report> {
    Attempt::begin(machine, wish).await?.make().await
}

/// Keeps trying for as long as `wait`. A hold returns at once, unless the caller `waits_out_holds`.
pub async fn patiently(
    machine: &Machine,
    wish: &Wish,
    wait: Duration,
    waits_out_holds: bool,
) -> Result<Report> {
    let mut patience = Patience::new(wait);
    loop {
        let report = patience.insist(async || once(machine, wish).await).await?;
        let may_change = report.outcome == Outcome::Waiting || waits_out_holds;
        match &report.obstacle {
            Some(obstacle)
                if obstacle.kind == Kind::Held
                    && may_change
                    && patience.outwait(obstacle, Some(report.retry_after)).await => {}
            _ => return Ok(report),
        }
    }
}
