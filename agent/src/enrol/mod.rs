//! Enrolment, with retries. One try is an [`attempt::Attempt`].

mod attempt;
mod configure;
mod credentials;
mod new_key;
mod next_kind;

use std::time::Duration;

use attempt::Attempt;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::Outcome;
use saltward_proto::{MinionId, Token, TokenKind};
use saltward_salt::Fingerprint;
use serde::Serialize;

use crate::identity::{self, Verdict};
use crate::machine::Machine;
use crate::proof::ProofSource;
use crate::retry::Retry;
use crate::tokens;

/// How long to wait for a server, or for an id to become free, without `--wait`.
pub const USUAL_WAIT: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default)]
pub struct EnrolRequest {
    pub id: Option<MinionId>,
    /// A token that was given for this enrolment.
    pub token: Option<Token>,
    /// The same for where to get a proof.
    pub proof: Option<ProofSource>,
    pub purpose: Purpose,
    /// A minion that has worked is waiting to start, so the server gets only a few seconds.
    pub has_short_timeout: bool,
    /// Rotate the key even if some master may not learn of the new one.
    pub is_forced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Enrol,
    /// The minion is about to start. If this id and key have enrolled before, no server is needed.
    Gate,
    Rotate,
    /// The running agent fixes what has changed. It uses only what is in the state.
    Fix,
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
    /// The master's key, which this attempt has installed, calls for another kind of key than the enrolled one.
    #[serde(skip)]
    is_kind_due: bool,
}

pub async fn once(machine: &Machine, request: &EnrolRequest) -> Result<Report> {
    let mut request = request.clone();
    if identity::review_for_command(machine).await?.verdict == Verdict::Renamed {
        take_operators_id(machine, &mut request).await?;
    }
    if request.purpose == Purpose::Enrol && request.token.is_none() {
        request.token = originals_pool_token(machine);
    }
    let first = Attempt::begin(machine, &request).await?.run().await?;
    if !first.is_kind_due {
        return Ok(first);
    }
    // At once, so that the minion does not start with a key that it cannot use. The token is spent, and the
    // first key signs for the second.
    let request = EnrolRequest { id: Some(first.id), token: None, proof: None, ..request };
    let mut second = Attempt::begin(machine, &request).await?.run().await?;
    if second.outcome.is_enrolled() && first.outcome != Outcome::Unchanged {
        second.outcome = first.outcome;
    }
    Ok(second)
}

/// Keeps an enrolment that names no id from writing the old one back.
async fn take_operators_id(machine: &Machine, request: &mut EnrolRequest) -> Result<()> {
    let state = machine.state()?;
    let token = request.token.clone().or_else(|| tokens::unused(machine, &state).ok().flatten());
    let has_new_token = token.is_some() && token != state.token;
    let names_id = request.id.is_some() || token.is_some_and(|token| token.id.is_some());
    match request.purpose {
        Purpose::Rotate => identity::follow_salts_id(machine).await?,
        Purpose::Fix => {}
        Purpose::Gate if !has_new_token => {}
        Purpose::Enrol | Purpose::Gate if names_id => {}
        Purpose::Enrol | Purpose::Gate => request.id = identity::salts_id(&machine.salt()?)?,
    }
    Ok(())
}

/// A copy does not use the pool token in its token file by itself, but does when it is told to enrol.
fn originals_pool_token(machine: &Machine) -> Option<Token> {
    if !machine.state().ok()?.awaits_adoption() {
        return None;
    }
    tokens::from_file(&machine.settings.token_file).ok()?.filter(|token| token.kind == TokenKind::Pool)
}

/// Keeps trying for as long as `wait`. A hold returns at once, unless `waits_while_held` is set.
pub async fn with_retries(
    machine: &Machine,
    request: &EnrolRequest,
    wait: Duration,
    waits_while_held: bool,
) -> Result<Report> {
    let mut retry = Retry::new(wait);
    loop {
        let report = retry.repeat(async || once(machine, request).await).await?;
        let may_change = report.outcome == Outcome::Waiting || waits_while_held;
        match &report.obstacle {
            Some(obstacle)
                if obstacle.kind == Kind::Held
                    && may_change
                    && retry.pause_after(obstacle, Some(report.retry_after)).await => {}
            _ => return Ok(report),
        }
    }
}
