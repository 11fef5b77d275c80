//! `saltward-agent run`: sends heartbeats, and fixes the minion's files when they change.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, cli, text};
use saltward_proto::messages::{FullHeartbeat, Heartbeat, Outcome, Pulse, Rotation};
use saltward_proto::pace::{Backoff, jittered};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::MinionConfig;
use sd_notify::NotifyState;
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::asked_rotation::AskedRotation;
use crate::enrol::{self, EnrolRequest, Purpose};
use crate::file_watcher::FileWatcher;
use crate::key_files::{Found, KeyFiles, PRIVATE, PUBLIC};
use crate::lease::Leasing;
use crate::machine::Machine;
use crate::restarter::Restarter;
use crate::salt_processes::MinionProcess;
use crate::session::Session;
use crate::sign_in_monitor::SignInMonitor;
use crate::state::{SavedKey, State, not_enrolled};
use crate::{consul, restart, run_id, shutdown, ssh, status};

/// The interval until a server has named one, and the bounds of what it may name.
const FIRST_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(86_400);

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
}

pub async fn run(machine: Machine) -> Result<ExitCode> {
    let stop = cli::stop_requested()?;
    // On a thread of its own: a home folder on a dead file server must not stop the heartbeats.
    if machine.settings.ssh.is_some() {
        let machine = machine.clone();
        std::thread::spawn(move || {
            let Err(failure) =
                cli::block_on(Builder::new_current_thread(), async { Ok(ssh::share(&machine).await) });
            tracing::error!(code = failure.code, "SSH keys are not shared: {failure}");
        });
    }
    // Under the lock, because whoever takes it deletes half-written files.
    let lock = machine.lock().await;
    let run = run_id::begin(&machine.state_dir);
    drop(lock);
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
    };
    sd_notify::notify(&[NotifyState::Ready]).ok();
    tokio::select! {
        () = stop => {}
        never = agent.run_forever() => match never {},
        never = consul::keep_bound(&machine) => match never {},
    }
    shutdown::announce_if_so(&machine).await;
    Ok(ExitCode::SUCCESS)
}

impl Agent {
    async fn run_forever(mut self) -> std::convert::Infallible {
        let mut watcher = FileWatcher::new();
        loop {
            let (began, salt) = (Instant::now(), self.machine.salt());
            watcher.watch(&self.machine.state_dir);
            salt.iter().for_each(|salt| watcher.watch(&salt.pki_dir));

            let result = self.step(salt.as_ref().ok()).await.and_then(|id| salt.map(|_| id));
            let mut pause = jittered(self.interval, 0.1).saturating_sub(began.elapsed());
            match &result {
                Err(failure) if failure.kind == Kind::Unreachable => {
                    pause = pause.min(self.backoff.next_pause())
                }
                _ => self.backoff.reset(),
            }
            self.log_condition(result);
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
        let state = self.machine.state()?;
        let id = state.id.clone().filter(|_| !state.left).ok_or_else(not_enrolled)?;
        let key_on_disk = salt.and_then(|salt| self.key_on_disk(salt));
        let minion_runs = if let Some(salt) = salt { self.minion.runs(salt).await } else { None };
        let pulse = self.heartbeat(&state, key_on_disk, minion_runs).await;

        let keys_changed = salt.is_some() && key_on_disk != state.enrolled.as_ref().and_then(SavedKey::id);
        if let Some(salt) = salt.filter(|_| state.enrolment().is_some()) {
            // The gate does the same, but it may not be able to run.
            salt.give_way_to_operator().ok();
        }
        let findings = match (&pulse, salt, self.session.as_deref()) {
            (Ok(Some(pulse)), Some(salt), Some(session)) if pulse.enrolled => {
                Some(self.sign_in_monitor.findings(&self.machine, salt, &state, session, pulse).await)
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
        let fixed = if keys_changed || needs_enrolling { self.fix().await } else { Ok(()) };
        let was_locked_out = matches!(&pulse, Ok(Some(pulse)) if pulse.restart_minion);
        if was_locked_out {
            restart::mark_owed(&self.machine).await?;
        }
        // A fix that fails is tried again at each heartbeat. A restart now would only stop the minion.
        let fix_failure = fixed.as_ref().err().filter(|failure| failure.kind == Kind::Failed);
        self.sign_in_monitor.set_fix_failure(fix_failure);
        let may_be_owed = keys_changed || needs_enrolling || was_locked_out;
        if fix_failure.is_some() {
            // Forget the finished task, so that an owed restart starts once the fix succeeds.
            self.restarter.forget_if_finished();
        } else if self.rotation.is_under_way() {
            // Its new key may not be in place yet, and its end starts the restart.
        } else if may_be_owed || (state.restart_owed && !self.restarter.has_begun()) {
            self.restarter.begin(&self.machine, &self.news);
        }
        let pulse = fixed.and(pulse)?;
        if pulse.as_ref().is_some_and(|pulse| pulse.rotate) {
            self.rotation.begin(&self.machine, &self.news);
        }
        let fault = findings.transpose()?.and_then(|findings| findings.faults.into_iter().next());
        fault.or(pulse.filter(|pulse| pulse.minion_down).map(|_| status::minion_down())).map_or(Ok(id), Err)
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
        let pulse = self.leasing.heartbeat(client, heartbeat, self.interval).await?;
        self.rotation.fault = None;
        self.interval = Duration::from_millis(pulse.interval_ms).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);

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

    async fn fix(&mut self) -> Result<()> {
        let report =
            enrol::once(&self.machine, &EnrolRequest { purpose: Purpose::Fix, ..EnrolRequest::default() })
                .await?;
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
