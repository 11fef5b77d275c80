//! `saltward-agent run`: sends heartbeats, and fixes the minion's files when they change.

use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, cli, text};
use saltward_proto::messages::{FullHeartbeat, Heartbeat, Outcome, Pulse, Rotation};
use saltward_proto::pace::{Backoff, jittered};
use saltward_proto::{KeyId, MinionId, Token};
use saltward_salt::MinionConfig;
use sd_notify::NotifyState;
use tokio::runtime::Builder;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::asked_rotation::AskedRotation;
use crate::enrol::{self, EnrolRequest, Purpose};
use crate::file_watcher::FileWatcher;
use crate::identity::{self, Occasion, Review, Verdict};
use crate::key_files::{Found, KeyFiles, PRIVATE, PUBLIC};
use crate::lease::Leasing;
use crate::machine::Machine;
use crate::restarter::Restarter;
use crate::salt_processes::MinionProcess;
use crate::session::Session;
use crate::sign_in_monitor::SignInMonitor;
use crate::standby::Standby;
use crate::state::{SavedKey, State};
use crate::{consul, key_kind, restart, run_id, shutdown, ssh, staged_key, status, tokens};

/// The interval until a server has named one, and the bounds of what it may name.
pub const FIRST_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(86_400);

/// How long a start waits for another command's lock, and a stop for the agent's work. Either may be stuck.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// How long a key that has gone stays away. A script that prepares an image may be about to remove the id too.
const RESTORE_DELAY: Duration = Duration::from_secs(10);

struct Agent {
    machine: Machine,
    /// Tells this process from a clone's.
    run: u64,
    interval: Duration,
    backoff: Backoff,
    session: Option<Arc<Session>>,
    leasing: Leasing,
    /// The texts of the key files when they were last found to be a valid pair, and that pair's key.
    known_files: Option<([Option<String>; 2], KeyId)>,
    sign_in_monitor: SignInMonitor,
    minion: MinionProcess,
    rotation: AskedRotation,
    restarter: Restarter,
    /// Work in the background has ended, and the server should hear of it now.
    news: Arc<Notify>,
    condition: String,
    standby: Arc<Standby>,
    /// The server has asked for a restart, and the state does not say so yet.
    was_locked_out: bool,
    /// When the key, which is missing, is to be put back.
    restore_at: Option<Instant>,
}

pub async fn run(machine: Machine) -> Result<ExitCode> {
    let stop = cli::stop_requested()?;
    if machine.settings.ssh.is_some() {
        on_its_own_thread(&machine, "SSH keys are not shared", ssh::share);
    }
    if !machine.settings.consul_token_files.is_empty() {
        on_its_own_thread(&machine, "Consul tokens are not bound", consul::keep_bound);
    }
    // Under the lock, because whoever takes it deletes half-written files.
    let lock = timeout(MAX_WAIT, machine.lock()).await;
    let run = run_id::begin(&machine.state_dir);
    drop(lock);
    let standby = Arc::new(Standby::new());
    let agent = Agent {
        machine: machine.clone(),
        run,
        interval: FIRST_INTERVAL,
        backoff: Backoff::default(),
        session: None,
        leasing: Leasing::default(),
        known_files: None,
        sign_in_monitor: SignInMonitor::default(),
        minion: MinionProcess::default(),
        rotation: AskedRotation::default(),
        restarter: Restarter::default(),
        news: Arc::default(),
        condition: String::new(),
        standby: standby.clone(),
        was_locked_out: false,
        restore_at: None,
    };
    let (stop_agent, agent_must_stop) = oneshot::channel::<()>();
    let (report_end, mut agent_ended) = oneshot::channel();
    std::thread::spawn(move || {
        let work = async {
            let machine = agent.machine.clone();
            tokio::select! {
                _ = agent_must_stop => {}
                never = agent.run_forever() => match never {},
            }
            // A script that prepares an image may have removed the key and the id just before it shut down.
            identity::review_for_command(&machine).await.map(drop).unwrap_or_else(cli::warn);
            Ok(())
        };
        report_end.send(cli::block_on(Builder::new_current_thread(), work)).ok();
    });
    sd_notify::notify(&[NotifyState::Ready]).ok();
    // From here until it is told to stop, this thread touches no file.
    tokio::select! {
        () = stop => {}
        never = standby.watch(&machine, run) => match never {},
        ended = &mut agent_ended => {
            let failure = ended.ok().and_then(Result::err);
            return Err(failure.unwrap_or_else(|| Kind::Failed.because("internal", "the agent has crashed")));
        }
    }
    // A heartbeat after the notice of a shutdown would take it back.
    drop(stop_agent);
    timeout(MAX_WAIT, agent_ended).await.ok();
    shutdown::announce_if_so(&machine).await;
    Ok(ExitCode::SUCCESS)
}

/// For work on files that are not Salt's. A home folder on a dead file server must hold up nothing else.
fn on_its_own_thread(
    machine: &Machine,
    loss: &'static str,
    work: impl AsyncFnOnce(&Machine) -> Infallible + Send + 'static,
) {
    let machine = machine.clone();
    std::thread::spawn(move || {
        let Err(failure) = cli::block_on(Builder::new_current_thread(), async { Ok(work(&machine).await) });
        tracing::error!(code = failure.code, "{loss}: {failure}");
    });
}

pub fn interval_of(pulse: &Pulse) -> Duration {
    Duration::from_millis(pulse.interval_ms).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

/// If such files woke the agent, a try that fails would cause the next one at once.
fn is_temporary(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    is_hidden || staged_key::is_staged(path)
}

/// Whether Salt's folder lacks the enrolled key in its plain form, or that key must give way to another kind.
fn have_keys_changed(salt: &MinionConfig, state: &State, key_on_disk: Option<KeyId>) -> bool {
    let enrolled = state.enrolled.as_ref();
    key_on_disk != enrolled.and_then(SavedKey::id)
        || enrolled.is_some_and(SavedKey::is_odd)
        || key_kind::is_change_due(salt, state)
}

impl Agent {
    async fn run_forever(mut self) -> Infallible {
        let mut watcher = FileWatcher::ignoring(is_temporary);
        loop {
            let (began, salt) = (Instant::now(), self.machine.salt());
            watcher.watch(&self.machine.state_dir);
            if let Ok(salt) = &salt {
                watcher.watch(&salt.pki_dir);
                watcher.watch(salt.id_cache.parent().unwrap_or(&salt.config_dir));
            }

            let result = self.step(salt.as_ref().ok()).await.and_then(|id| salt.map(|_| id));
            let mut pause = jittered(self.interval, 0.1).saturating_sub(began.elapsed());
            match &result {
                Err(failure) if failure.kind == Kind::Unreachable => {
                    pause = pause.min(self.backoff.next_pause())
                }
                _ => self.backoff.reset(),
            }
            if let Some(delay) = self.time_until_restore() {
                pause = pause.min(delay);
            }
            self.log_condition(result);
            self.standby.expect_heartbeat(Instant::now() + pause, self.interval);
            tokio::select! {
                () = sleep(pause) => {}
                () = watcher.changed() => {}
                () = self.news.notified() => {}
            }
        }
    }

    /// The heartbeat comes first and does not depend on Salt's files, since a silent machine's key can be
    /// retired.
    async fn step(&mut self, salt: Option<&MinionConfig>) -> Result<MinionId> {
        if self.rotation.collect() {
            self.restarter.begin(&self.machine, &self.news);
        }
        let key_on_disk = salt.and_then(|salt| self.key_on_disk(salt));
        let verdict = self.review(salt, key_on_disk).await?;
        let state = self.state_after_adoption().await?;
        let id = state.id.clone().filter(|_| !state.left).ok_or_else(|| state.why_not_enrolled())?;
        let minion_runs = if let Some(salt) = salt { self.minion.runs(salt).await } else { None };
        let mut pulse = self.heartbeat(&state, key_on_disk, minion_runs).await;
        let asks_for_restart = matches!(&pulse, Ok(Some(pulse)) if pulse.restart_minion);
        if self.time_until_restore().is_some() {
            self.was_locked_out |= asks_for_restart;
            return pulse.map(|_| id);
        }
        if pulse.is_err()
            && let Some(token) = tokens::for_rebuilt_server(&self.machine, &state).await
        {
            match self.fix(Some(token)).await {
                Ok(()) => {
                    self.restarter.begin(&self.machine, &self.news);
                    self.news.notify_one();
                    return Ok(id);
                }
                Err(failure) => pulse = Err(failure),
            }
        }
        if verdict == Verdict::Renamed && pulse.is_ok() && self.follow_rename(&id).await {
            return Ok(id);
        }
        self.was_locked_out |= asks_for_restart;
        self.look_after_minion(salt, &state, key_on_disk, pulse).await?;
        Ok(id)
    }

    /// The state, once a new minion has been given the id under which the master has come to accept it.
    async fn state_after_adoption(&self) -> Result<State> {
        let state = self.machine.state()?;
        if !state.awaits_adoption() || state.id.is_some() {
            return Ok(state);
        }
        identity::follow_salts_id(&self.machine).await?;
        self.machine.state()
    }

    /// Fixes what Salt's files and the server's answer show to be wrong. The error is the first fault that is left.
    async fn look_after_minion(
        &mut self,
        salt: Option<&MinionConfig>,
        state: &State,
        key_on_disk: Option<KeyId>,
        pulse: Result<Option<Pulse>>,
    ) -> Result<()> {
        let keys_changed = salt.is_some_and(|salt| have_keys_changed(salt, state, key_on_disk));
        if let Some(salt) = salt
            && state.enrolment().is_some()
        {
            // The gate does the same, but it may not be able to run.
            salt.give_way_to_operator().ok();
        }
        let findings = match (&pulse, salt, self.session.as_deref()) {
            (Ok(Some(pulse)), Some(salt), Some(session)) if pulse.enrolled => {
                Some(self.sign_in_monitor.findings(&self.machine, salt, state, session, pulse).await)
            }
            _ => None,
        };
        let needs_enrolling = match &pulse {
            Ok(Some(pulse)) => {
                !pulse.enrolled || matches!(&findings, Some(Ok(found)) if found.should_install_master_key)
            }
            Ok(None) => true,
            Err(_) => false,
        };
        let fixed = if keys_changed || needs_enrolling { Some(self.fix(None).await) } else { None };
        self.restart_if_owed(state, fixed.as_ref()).await?;
        fixed.transpose()?;

        let Some(pulse) = pulse? else { return Ok(()) };
        if pulse.rotate {
            self.rotation.begin(&self.machine, &self.news);
        }
        if let Some(fault) = findings.transpose()?.and_then(|findings| findings.faults.into_iter().next()) {
            return Err(fault);
        }
        if pulse.minion_down { Err(status::minion_down()) } else { Ok(()) }
    }

    /// `state` is from before the fix, and `fixed` is `None` if none was tried.
    async fn restart_if_owed(&mut self, state: &State, fixed: Option<&Result<()>>) -> Result<()> {
        let was_locked_out = std::mem::take(&mut self.was_locked_out);
        if was_locked_out {
            restart::mark_owed(&self.machine).await?;
        }
        // A fix that fails is tried again at each heartbeat. A restart now would only stop the minion.
        let fix_failure = match fixed {
            Some(Err(failure)) if failure.kind == Kind::Failed => Some(failure),
            _ => None,
        };
        self.sign_in_monitor.set_fix_failure(fix_failure);
        let may_be_owed = fixed.is_some() || was_locked_out;
        if fix_failure.is_some() {
            // Forget the finished task, so that an owed restart starts once the fix succeeds.
            self.restarter.forget_if_finished();
        } else if self.rotation.is_under_way() {
            // Its new key may not be in place yet, and its end starts the restart.
        } else if may_be_owed || (state.restart_owed && !self.restarter.has_begun()) {
            self.restarter.begin(&self.machine, &self.news);
        }
        Ok(())
    }

    /// Comes before the heartbeat, so that a copy never sends one as its original.
    async fn review(&mut self, salt: Option<&MinionConfig>, key_on_disk: Option<KeyId>) -> Result<Verdict> {
        let review = match salt {
            Some(salt) => identity::review(&self.machine, salt, Occasion::KeyIsKnown { key_on_disk }).await,
            None => Ok(Review::NO_CHANGE),
        };
        if !review.as_ref().is_ok_and(|review| review.verdict != Verdict::NewMinion) {
            self.session = None;
            self.standby.stand_down(&State::default(), None);
        }
        let review = review?;
        if !review.is_key_missing {
            self.restore_at = None;
        } else if self.restore_at.is_none() {
            self.restore_at = Some(Instant::now() + RESTORE_DELAY);
        }
        Ok(review.verdict)
    }

    fn time_until_restore(&self) -> Option<Duration> {
        self.restore_at?.checked_duration_since(Instant::now())
    }

    /// Says whether the agent now has another id than `old_id`. Until it has, it heartbeats as before.
    async fn follow_rename(&self, old_id: &MinionId) -> bool {
        if let Err(failure) = identity::follow_salts_id(&self.machine).await {
            tracing::debug!("the minion's new id is not followed: {failure}");
        }
        let has_followed = self.machine.state().is_ok_and(|state| state.id.as_ref() != Some(old_id));
        if has_followed {
            self.news.notify_one();
        }
        has_followed
    }

    /// `None` if there is no enrolled key to heartbeat with.
    async fn heartbeat(
        &mut self,
        state: &State,
        key_on_disk: Option<KeyId>,
        minion_runs: Option<bool>,
    ) -> Result<Option<Pulse>> {
        if !self.session.as_ref().is_some_and(|session| session.matches(state)) {
            self.leasing = Leasing::default();
        }
        Session::renew(&mut self.session, state)?;
        let Some(Session { id, contact, client, .. }) = self.session.as_deref() else { return Ok(None) };
        let restart_fault =
            self.restarter.failure().filter(|_| state.restart_owed).map(|failure| failure.message);
        let is_busy = self.rotation.is_under_way() || (state.restart_owed && restart_fault.is_none());
        let heartbeat = FullHeartbeat {
            beat: Heartbeat { id: id.clone(), run: Some(self.run), key_on_disk },
            minion_runs,
            rotation: Some(if is_busy { Rotation::UnderWay } else { Rotation::Ready }),
            rotation_fault: self.rotation.fault.as_ref().map(ToString::to_string),
            restart_fault,
        };
        self.standby.stand_down(state, heartbeat.restart_fault.clone());
        if let Some(takeover) = self.standby.take_report() {
            self.was_locked_out |= takeover.restart_minion;
            // A datagram only repeats what the server heard last, which was the standby's heartbeat.
            self.leasing = Leasing::default();
            self.condition.clear();
        }
        let sent = Instant::now();
        let pulse = self.leasing.heartbeat(client, heartbeat, self.interval).await;
        if let Ok(pulse) = &pulse {
            self.rotation.fault = None;
            self.interval = interval_of(pulse);
        }
        self.standby.expect_heartbeat(sent + self.interval, self.interval);
        let pulse = pulse?;

        let updated = client.updated_contact(pulse.contact.clone());
        if updated != *contact {
            let mut locked = self.machine.lock().await?;
            // Unless an enrolment has meanwhile moved this machine to another deployment.
            locked
                .state
                .contact
                .iter_mut()
                .filter(|stored| *stored == contact)
                .for_each(|stored| stored.clone_from(&updated));
            locked.save()?;
        }
        Ok(Some(pulse))
    }

    /// Checking a private key is costly, so it is done only when the files' text has changed.
    fn key_on_disk(&mut self, salt: &MinionConfig) -> Option<KeyId> {
        let files = KeyFiles(salt);
        let texts = [files.contents(PRIVATE).ok()?, files.contents(PUBLIC).ok()?];
        if self.known_files.as_ref().is_none_or(|(known, _)| *known != texts) {
            let Ok(Found::Valid(key)) = files.inspect() else { return None };
            // The same key in another encoding is another key to Salt, until the master has that text too.
            let was_rewritten =
                self.known_files.replace((texts, key.id())).is_some_and(|(_, old)| old == key.id());
            if was_rewritten {
                return None;
            }
        }
        self.known_files.as_ref().map(|&(_, key)| key)
    }

    async fn fix(&mut self, token: Option<Token>) -> Result<()> {
        let request = EnrolRequest { purpose: Purpose::Fix, token, ..EnrolRequest::default() };
        let report = enrol::once(&self.machine, &request).await?;
        match report.outcome {
            Outcome::Waiting => self.interval = self.interval.min(report.retry_after.max(SHORTEST_INTERVAL)),
            outcome if outcome.is_enrolled() => {
                tracing::info!(id = %report.id, outcome = text::name_of(&outcome), key = report.fingerprint.short(), "enrolled again");
            }
            _ => {}
        }
        report.obstacle.map_or(Ok(()), Err)
    }

    /// Logs each change of condition once, and shows it in `systemctl status`.
    fn log_condition(&mut self, result: Result<MinionId, Failure>) {
        let condition =
            result.as_ref().map_or_else(|failure| failure.code.clone(), |id| format!("heartbeating as {id}"));
        if condition == self.condition {
            return;
        }
        let line = match &result {
            Ok(_) => condition.clone(),
            Err(failure) => failure.to_string(),
        };
        match result {
            Ok(_) => tracing::info!("{line}"),
            Err(failure) => tracing::warn!(code = failure.code, "{line}"),
        }
        sd_notify::notify(&[NotifyState::Status(&line)]).ok();
        self.condition = condition;
    }
}
