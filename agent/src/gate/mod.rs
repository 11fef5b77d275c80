//! `enroll --if-needed`, which runs before each start of the minion.
//!
//! It first settles whether the minion may start, and only then tries to enrol or to repair. That work is on a
//! thread of its own, so that a minion which has worked is let through in time whatever the work runs into.

pub mod bolt;
mod record;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use record::{Facts, Traces};
use saltward_base::durable::NewFile;
use saltward_base::{Failure, Kind, Result, cli, text};
use saltward_proto::messages::Outcome;
use saltward_proto::{MinionId, Token};
use saltward_salt::{Fingerprint, MinionConfig};
use sd_notify::NotifyState;
use serde::Serialize;

use crate::enrol::{self, Purpose, Report, USUAL_WAIT, Wish};
use crate::key_files::{KeyFiles, PUBLIC};
use crate::machine::Machine;
use crate::state::State;
use crate::{status, tokens};

/// How long the gate takes at most, unless it has a token to try. Its unit allows a little more.
const QUICK: Duration = Duration::from_secs(5);

/// How long a minion that has worked waits for a token that is new to the machine, unless told.
const NEW_TOKEN_WAIT: Duration = Duration::from_secs(60);

/// How long a request may take that is sent just as the wait for a new machine ends.
const LAST_REQUEST: Duration = Duration::from_secs(120);

/// Holds the hash of the last token that a minion which has worked was kept waiting for.
const TRIED_TOKEN: &str = "tried-token";

pub enum Passage {
    Enrolled(Report),
    AsItWas(AsItWas),
}

/// A minion that starts with no word from the server. What could not be read in time is null.
#[derive(Clone, Debug, Serialize)]
pub struct AsItWas {
    pub id: Option<MinionId>,
    outcome: Outcome,
    pub fingerprint: Option<Fingerprint>,
    #[serde(skip)]
    is_enrolled: bool,
}

impl AsItWas {
    fn of(state: &State, salt: Option<&MinionConfig>) -> Self {
        let current = salt.and_then(|salt| salt.current_id().ok()??.parse().ok());
        let on_disk =
            salt.and_then(|salt| saltward_salt::KeyText::found(&KeyFiles(salt).contents(PUBLIC).ok()??));
        let key = on_disk.or_else(|| state.enrolled.as_ref()?.public());
        let id = current.or_else(|| state.id.clone());
        Self {
            is_enrolled: state.membership().is_some() && id == state.id,
            id,
            outcome: Outcome::Unchanged,
            fingerprint: key.map(|key| key.fingerprint(salt.map(|salt| salt.hash_type).unwrap_or_default())),
        }
    }

    /// Whether it is the minion that a caller who named an id was asking about.
    fn answers(&self, named: Option<&MinionId>, failure: &Failure) -> bool {
        named.is_none()
            || (named == self.id.as_ref() && (self.is_enrolled || failure.kind == Kind::Unreachable))
    }
}

/// All that the command line says. Finding it out can fail, or hang, like the rest.
pub struct Request {
    pub machine: Machine,
    pub wish: Wish,
    pub wait: Option<Duration>,
    /// What was wrong with the settings, in whose place `machine` has the defaults, or with the token or the id.
    pub fault: Option<Failure>,
}

enum Progress {
    /// `fallback` is `None` for a minion that may not start unless it enrols.
    Judged {
        fallback: Option<AsItWas>,
        named: Option<MinionId>,
        more_time: Duration,
    },
    Ended(Result<Option<Report>>),
}

/// `bare` is the machine with no settings.
pub fn pass(bare: &Machine, request: impl FnOnce() -> Request + Send + 'static) -> Result<Passage> {
    let (sender, progress) = mpsc::channel();
    std::thread::spawn(move || {
        let ended = work(request(), |judged| drop(sender.send(judged)));
        sender.send(Progress::Ended(ended)).ok();
    });
    let fallback = (!bolt::is_closed(bare)).then(|| AsItWas::of(&State::default(), None));
    supervise(&progress, fallback)
}

fn supervise(progress: &Receiver<Progress>, mut fallback: Option<AsItWas>) -> Result<Passage> {
    let (mut deadline, mut named) = (Instant::now() + QUICK, None);
    let ended = loop {
        match progress.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Progress::Judged { fallback: judged, named: id, more_time }) => {
                (fallback, named, deadline) = (judged, id, deadline + more_time);
                if !more_time.is_zero() {
                    // Its unit ends it after a few seconds, unless it says that it is at work.
                    let micros = u32::try_from((more_time + 2 * QUICK).as_micros()).unwrap_or(u32::MAX);
                    sd_notify::notify(&[NotifyState::ExtendTimeoutUsec(micros)]).ok();
                }
            }
            Ok(Progress::Ended(ended)) => break ended,
            Err(_) => {
                break Err(Kind::Unreachable
                    .because("gate-timeout", "saltward-agent did not finish in time")
                    .next("Another of its commands may hold the lock. See saltward-agent status."));
            }
        }
    };
    let failure = match &ended {
        Ok(Some(report)) => report.obstacle.as_ref(),
        Ok(None) => None,
        Err(failure) => Some(failure),
    };
    let fallback =
        fallback.filter(|minion| failure.is_none_or(|failure| minion.answers(named.as_ref(), failure)));
    match (failure.cloned(), fallback, ended) {
        (None, _, Ok(Some(report))) | (_, None, Ok(Some(report))) => Ok(Passage::Enrolled(report)),
        (failure, Some(minion), _) => {
            // A minion that works and was never given a token is none of saltward's business.
            let failure = failure.filter(|failure| failure.code != "no-token");
            failure
                .iter()
                .for_each(|failure| cli::warn(format_args!("the minion starts as it is: {failure}")));
            Ok(Passage::AsItWas(minion))
        }
        (failure, None, _) => Err(failure.unwrap_or_else(crate::state::not_enrolled)),
    }
}

/// `None` if all was in order.
fn work(
    Request { machine, mut wish, wait, fault }: Request,
    tell: impl Fn(Progress),
) -> Result<Option<Report>> {
    let state = machine.state().unwrap_or_default();
    let judged = |fallback, more_time| tell(Progress::Judged { fallback, named: wish.id.clone(), more_time });
    if state.membership().is_some() {
        judged(Some(AsItWas::of(&state, None)), Duration::ZERO);
        bolt::open(&machine).unwrap_or_else(cli::warn);
    }
    let salt = machine.salt();
    let token = wish.token.clone().or_else(|| tokens::unused(&machine, &state).ok().flatten());
    let traces = salt.as_ref().ok().map(Traces::of);
    // A minion that may have another config folder than this one may well have worked.
    let traces = traces.filter(|traces| machine.installation().is_certain || traces.has_key);
    let masterless = salt.as_ref().ok().and_then(|salt| salt.sign_in.fault("masterless")).cloned();
    let facts = Facts {
        has_left: state.left,
        is_enrolled: state.membership().is_some(),
        is_closed: bolt::is_closed(&machine),
        has_token: token.is_some() || state.token.is_some(),
        is_masterless: masterless.is_some(),
        traces,
    };
    // Such a minion keeps its token for the day when it gets a master.
    let masterless = masterless.filter(|_| facts.has_token && !facts.is_enrolled);
    let token = token.filter(|_| masterless.is_none());
    let may_start = record::may_start(facts);
    let waits_out_holds = wait.is_some();
    let is_new = may_start && token.as_ref().is_some_and(|token| note_if_new(&machine, &state, token));
    let (wait, more_time) = match (may_start, is_new) {
        (true, false) => (Duration::ZERO, Duration::ZERO),
        (true, true) => (wait.unwrap_or(NEW_TOKEN_WAIT), wait.unwrap_or(NEW_TOKEN_WAIT)),
        (false, _) => (wait.unwrap_or(USUAL_WAIT), wait.unwrap_or(USUAL_WAIT) + LAST_REQUEST),
    };
    judged(may_start.then(|| AsItWas::of(&state, salt.as_ref().ok())), more_time);
    if may_start {
        bolt::open(&machine).unwrap_or_else(cli::warn)
    } else {
        bolt::close(&machine)?
    }

    let salt = salt?;
    salt.give_way_to_operator().unwrap_or_else(cli::warn);
    fault.or(masterless).map_or(Ok(()), Err)?;
    let is_as_enrolled =
        wish.id.as_ref().is_none_or(|id| Some(id) == state.id.as_ref()) && !state.restart_owed;
    if facts.is_enrolled && !is_new && is_as_enrolled && status::local_faults(&salt, &state)?.1.is_empty() {
        return Ok(None);
    }
    wish.purpose = Purpose::Gate;
    wish.is_hurried = may_start && !is_new;
    let enrolling = enrol::patiently(&machine, &wish, wait, waits_out_holds);
    cli::block_on(tokio::runtime::Builder::new_current_thread(), enrolling).map(Some)
}

/// A token that does not work stays in its file, and must not slow every start.
fn note_if_new(machine: &Machine, state: &State, token: &Token) -> bool {
    let (path, hash) = (machine.state_dir.join(TRIED_TOKEN), token.encode().hash());
    let is_new =
        state.token.as_ref() != Some(token) && text::read(&path).ok().flatten().as_ref() != Some(&hash);
    if is_new {
        saltward_base::durable::make_folder(&machine.state_dir, 0o700)
            .and_then(|_| NewFile::with_mode(0o600).write(&path, hash))
            .unwrap_or_else(cli::warn);
    }
    is_new
}
