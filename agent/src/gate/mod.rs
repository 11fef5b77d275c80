//! `enroll --if-needed`, which runs before each start of the minion.
//!
//! It first decides whether the minion may start, and only then tries to enrol or to fix it. That work has a
//! thread of its own, so that a minion which has worked starts in time even if the work hangs.

mod closed_file;
mod rules;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

pub use closed_file::{close, is_closed, open};
use rules::{Evidence, Exemption, Facts};
use saltward_base::durable::NewFile;
use saltward_base::{Failure, Kind, Result, cli, text};
use saltward_proto::messages::Outcome;
use saltward_proto::{MinionId, Token};
use saltward_salt::{Fingerprint, MinionConfig};
use sd_notify::NotifyState;
use serde::Serialize;
use tokio::runtime::Builder;

use crate::enrol::{self, EnrolRequest, Purpose, Report, USUAL_WAIT};
use crate::identity::{self, Occasion};
use crate::key_files::{KeyFiles, PUBLIC};
use crate::machine::Machine;
use crate::state::State;
use crate::{status, tokens};

/// How long the gate takes at most, unless it has a token to try. Its unit allows a little more.
const USUAL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a minion that has worked waits for a token that is new to the machine, without `--wait`.
const NEW_TOKEN_WAIT: Duration = Duration::from_secs(60);

/// Extra time for a request that is sent just before a new machine's wait ends.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Holds the hash of the last new token that delayed the start of a working minion.
const TRIED_TOKEN_FILE: &str = "tried-token";

pub enum GateResult {
    Enrolled(Report),
    Unchanged(UnchangedMinion),
}

/// A minion that starts without an answer from the server. What could not be read in time is null.
#[derive(Clone, Debug, Serialize)]
pub struct UnchangedMinion {
    pub id: Option<MinionId>,
    outcome: Outcome,
    pub fingerprint: Option<Fingerprint>,
    #[serde(skip)]
    is_enrolled: bool,
}

impl UnchangedMinion {
    fn of(state: &State, salt: Option<&MinionConfig>) -> Self {
        let current = salt.and_then(|salt| salt.current_id().ok()??.parse().ok());
        let on_disk =
            salt.and_then(|salt| saltward_salt::KeyText::found(&KeyFiles(salt).contents(PUBLIC).ok()??));
        let key = on_disk.or_else(|| state.enrolled.as_ref()?.public());
        let id = current.or_else(|| state.id.clone());
        Self {
            is_enrolled: state.enrolment().is_some() && id == state.id,
            id,
            outcome: Outcome::Unchanged,
            fingerprint: key.map(|key| key.fingerprint(salt.map(|salt| salt.hash_type).unwrap_or_default())),
        }
    }

    /// If the caller named an id, whether this is that minion.
    fn is_the_named_one(&self, named: Option<&MinionId>, failure: &Failure) -> bool {
        named.is_none()
            || (named == self.id.as_ref() && (self.is_enrolled || failure.kind == Kind::Unreachable))
    }
}

/// The command line, the settings and the token. Reading them can fail or hang too.
pub struct Input {
    pub machine: Machine,
    pub request: EnrolRequest,
    pub wait: Option<Duration>,
    /// What was wrong with the settings, the token or the id. With bad settings, `machine` has the defaults.
    pub fault: Option<Failure>,
}

enum Progress {
    /// `fallback` is `None` for a minion that may not start unless it enrols.
    Decided {
        fallback: Option<UnchangedMinion>,
        named: Option<MinionId>,
        more_time: Duration,
    },
    Finished(Result<Option<Report>>),
}

/// `default_machine` has the default settings, since reading the real ones can hang.
pub fn run(
    default_machine: &Machine,
    read_input: impl FnOnce() -> Input + Send + 'static,
) -> Result<GateResult> {
    let (sender, progress) = mpsc::channel();
    std::thread::spawn(move || {
        let result = work(read_input(), |decided| drop(sender.send(decided)));
        sender.send(Progress::Finished(result)).ok();
    });
    let fallback = (!is_closed(default_machine)).then(|| UnchangedMinion::of(&State::default(), None));
    supervise(&progress, fallback)
}

fn supervise(progress: &Receiver<Progress>, mut fallback: Option<UnchangedMinion>) -> Result<GateResult> {
    let (mut deadline, mut named) = (Instant::now() + USUAL_TIMEOUT, None);
    let result = loop {
        match progress.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Progress::Decided { fallback: decided, named: id, more_time }) => {
                (fallback, named, deadline) = (decided, id, deadline + more_time);
                if !more_time.is_zero() {
                    // systemd stops the gate after a few seconds, unless the gate asks for more time.
                    let micros =
                        u32::try_from((more_time + 2 * USUAL_TIMEOUT).as_micros()).unwrap_or(u32::MAX);
                    sd_notify::notify(&[NotifyState::ExtendTimeoutUsec(micros)]).ok();
                }
            }
            Ok(Progress::Finished(result)) => break result,
            Err(_) => {
                break Err(Kind::Unreachable
                    .because("gate-timeout", "saltward-agent did not finish in time")
                    .next("Another of its commands may hold the lock. See saltward-agent status."));
            }
        }
    };
    let failure = match &result {
        Ok(Some(report)) => report.obstacle.as_ref(),
        Ok(None) => None,
        Err(failure) => Some(failure),
    };
    let fallback = fallback
        .filter(|minion| failure.is_none_or(|failure| minion.is_the_named_one(named.as_ref(), failure)));
    match (failure.cloned(), fallback, result) {
        (None, _, Ok(Some(report))) | (_, None, Ok(Some(report))) => Ok(GateResult::Enrolled(report)),
        (failure, Some(minion), _) => {
            // No warning for a minion that works and was never given a token: saltward does not manage it.
            let failure = failure.filter(|failure| failure.code != "no-token");
            failure
                .iter()
                .for_each(|failure| cli::warn(format_args!("the minion starts as it is: {failure}")));
            Ok(GateResult::Unchanged(minion))
        }
        (failure, None, _) => Err(failure.unwrap_or_else(crate::state::not_enrolled)),
    }
}

/// `None` if there was nothing to do.
fn work(
    Input { machine, mut request, wait, fault }: Input,
    report_progress: impl Fn(Progress),
) -> Result<Option<Report>> {
    let state = machine.state().unwrap_or_default();
    let decided = |fallback, more_time| {
        report_progress(Progress::Decided { fallback, named: request.id.clone(), more_time })
    };
    if state.enrolment().is_some() {
        decided(Some(UnchangedMinion::of(&state, None)), Duration::ZERO);
        open(&machine).unwrap_or_else(cli::warn);
    }
    let salt = match machine.salt() {
        Ok(salt) if state.enrolled.is_some() || state.awaits_adoption() => {
            let review = identity::review(&machine, &salt, Occasion::MinionStarts);
            cli::block_on(Builder::new_current_thread(), review)?;
            // The review may have changed it.
            machine.salt()
        }
        salt => salt,
    };
    let state = machine.state().unwrap_or(state);
    let token = request.token.clone().or_else(|| tokens::unused(&machine, &state).ok().flatten());
    let token = token.filter(|token| !is_the_originals(&machine, &state, token));
    let evidence = salt.as_ref().ok().map(Evidence::of);
    // If the minion may use another config folder, a missing key here does not show that it never worked.
    let evidence = evidence.filter(|evidence| machine.installation().is_certain || evidence.has_key);
    let exemption = salt.as_ref().ok().and_then(Exemption::of);
    let facts = Facts {
        has_left: state.left,
        is_enrolled: state.enrolment().is_some(),
        is_left_to_salt: state.awaits_adoption() && token.is_none(),
        is_closed: is_closed(&machine),
        has_token: token.is_some() || state.token.is_some(),
        is_exempt: exemption.is_some(),
        evidence,
    };
    // An exempt minion keeps its token until it can use it.
    let is_token_kept = facts.is_exempt && facts.has_token && !facts.is_enrolled;
    let token = if is_token_kept { None } else { token };
    let may_start = rules::may_start(facts);
    let waits_while_held = wait.is_some();
    let is_new = may_start && token.as_ref().is_some_and(|token| record_if_new(&machine, &state, token));
    let (wait, more_time) = match (may_start, is_new) {
        (true, false) => (Duration::ZERO, Duration::ZERO),
        (true, true) => (wait.unwrap_or(NEW_TOKEN_WAIT), wait.unwrap_or(NEW_TOKEN_WAIT)),
        (false, _) => (wait.unwrap_or(USUAL_WAIT), wait.unwrap_or(USUAL_WAIT) + LAST_REQUEST_TIMEOUT),
    };
    decided(may_start.then(|| UnchangedMinion::of(&state, salt.as_ref().ok())), more_time);
    if may_start {
        open(&machine).unwrap_or_else(cli::warn)
    } else {
        close(&machine)?
    }

    let salt = salt?;
    salt.give_way_to_operator().unwrap_or_else(cli::warn);
    if let Some(fault) = fault {
        return Err(fault);
    }
    if is_token_kept && let Some(exemption) = exemption {
        return Err(exemption.reason);
    }
    if facts.is_left_to_salt {
        return Ok(None);
    }
    // A token in the usual file gets one try here. A caller that names a token gets one each time.
    let changes_server = (is_new || request.token.is_some())
        && token.is_some_and(|token| tokens::is_for_another_server(&token, &state));
    let is_as_enrolled = !changes_server
        && request.id.as_ref().is_none_or(|id| Some(id) == state.id.as_ref())
        && !state.restart_owed;
    if facts.is_enrolled && !is_new && is_as_enrolled && status::local_faults(&salt, &state)?.1.is_empty() {
        return Ok(None);
    }
    // The gate's own kind of enrolment asks no server about a key that has enrolled before.
    request.purpose = if changes_server { Purpose::Enrol } else { Purpose::Gate };
    request.has_short_timeout = may_start && !is_new;
    let enrolling = enrol::with_retries(&machine, &request, wait, waits_while_held);
    cli::block_on(Builder::new_current_thread(), enrolling).map(Some)
}

/// Whether a new minion has `token` only because the machine that it was copied from had it.
fn is_the_originals(machine: &Machine, state: &State, token: &Token) -> bool {
    let Some(new_minion) = &state.new_minion else { return false };
    let hash = Some(token.encode().hash());
    let tried = text::read(&machine.state_dir.join(TRIED_TOKEN_FILE)).ok().flatten();
    state.awaits_adoption() && token.secret.is_some() && (hash == new_minion.old_token || hash == tried)
}

/// A token that does not work stays in its file, and must not slow every start.
fn record_if_new(machine: &Machine, state: &State, token: &Token) -> bool {
    let (path, hash) = (machine.state_dir.join(TRIED_TOKEN_FILE), token.encode().hash());
    let is_new =
        state.token.as_ref() != Some(token) && text::read(&path).ok().flatten().as_ref() != Some(&hash);
    if is_new {
        saltward_base::durable::make_folder(&machine.state_dir, 0o700)
            .and_then(|_| NewFile::with_mode(0o600).write(&path, hash))
            .unwrap_or_else(cli::warn);
    }
    is_new
}
