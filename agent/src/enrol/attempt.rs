//! One try at enrolling, under the lock.
//!
//! A key is always in Salt's folder before it is sent, and a working key is replaced only after the new one is
//! accepted. So wherever this is killed, running it again finishes the job.

use std::time::Duration;

use saltward_base::durable::Lock;
use saltward_base::{Kind, Result, cli, text};
use saltward_proto::messages::{Enroll, Enrolment, Heartbeat, Outcome, Terms};
use saltward_proto::{Contact, MinionId, Token};
use saltward_salt::{KeyKind, KeyPair, MinionConfig};

use super::{EnrolRequest, Purpose, Report};
use crate::client::Client;
use crate::installation::Installation;
use crate::key_files::{Found, KeyFiles, MASTER, PRIVATE};
use crate::machine::{LockedState, Machine};
use crate::proof::ProofSource;
use crate::salt_daemons::SaltDaemons;
use crate::sign_in::SignInCheck;
use crate::state::{SavedKey, not_enrolled};
use crate::{gate, key_kind, naming, run_id, tokens};

/// How long the server has while a minion waits to start. It leaves the gate time to put the working key
/// back.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Attempt<'a> {
    pub(super) machine: &'a Machine,
    pub(super) purpose: Purpose,
    pub(super) salt: MinionConfig,
    pub(super) id: MinionId,
    /// A token that is new to this machine.
    pub(super) new_token: Option<Token>,
    /// A token for another server was passed over, and a later `enroll` must still find it new.
    pub(super) keeps_token_for_move: bool,
    pub(super) new_proof: Option<ProofSource>,
    /// The key that this id has enrolled with.
    pub(super) enrolled: Option<KeyPair>,
    pub(super) contact: Contact,
    pub(super) locked: LockedState<'a>,
    /// The server has said yes in this attempt.
    pub(super) is_accepted_now: bool,
    is_config_dir_certain: bool,
    has_short_timeout: bool,
    is_forced: bool,
    _keys: Option<Lock>,
}

impl<'a> Attempt<'a> {
    /// Finds out everything that could stop the enrolment before any of Salt's files is touched.
    pub async fn begin(machine: &'a Machine, request: &EnrolRequest) -> Result<Self> {
        let Installation { build, config_dir, is_certain: is_config_dir_certain, .. } =
            machine.installation();
        let salt = MinionConfig::load_for(build, &config_dir)?;
        let locked = machine.lock().await?;
        let state = &locked.state;
        let is_enrolled_at_gate = request.purpose == Purpose::Gate && state.enrolment().is_some();
        let new_token = match (request.purpose, &request.token) {
            (_, Some(token)) => Some(token.clone()),
            (Purpose::Enrol | Purpose::Gate, None) => match tokens::unused(machine, state) {
                Err(failure) if is_enrolled_at_gate => {
                    tracing::warn!("{failure}");
                    None
                }
                result => result?,
            },
            (Purpose::Rotate, None) if state.enrolment().is_none() => return Err(not_enrolled()),
            (Purpose::Fix, None) if state.id.is_none() || state.left => return Err(not_enrolled()),
            _ => None,
        };
        // The gate has tried a token for another server once already, and a repair must not move the machine.
        let keeps_token_for_move = is_enrolled_at_gate
            && new_token.as_ref().is_some_and(|token| tokens::is_for_another_server(token, state));
        let is_known_token = is_enrolled_at_gate && new_token == state.token;
        let new_token = if keeps_token_for_move || is_known_token { None } else { new_token };
        let contact = new_token.as_ref().map(|token| &token.contact).or(state.contact.as_ref()).cloned().ok_or_else(|| {
            let usual = machine.settings.token_file.display();
            Kind::Config
                .because("no-token", "this machine has no token, so it knows no server")
                .next(format_args!("Make one on the master with saltward token create, and give it in --token-file, SALTWARD_TOKEN or {usual}."))
        })?;
        // Only a person, or a new token, gives an enrolled machine another id.
        let keeps_its_id = matches!(request.purpose, Purpose::Rotate | Purpose::Fix)
            || (is_enrolled_at_gate && new_token.is_none() && request.id.is_none());
        let own_id = state.id.as_ref().filter(|_| keeps_its_id);
        own_id
            .filter(|_| state.enrolment().is_some())
            .map_or(Ok(()), |id| naming::check_unchanged(&salt, id))?;
        let id = naming::choose(
            request.id.as_ref().or(own_id),
            new_token.as_ref(),
            &salt,
            state,
            &machine.settings,
        )?;
        let enrolled = state
            .enrolled
            .as_ref()
            .filter(|_| state.id.as_ref() == Some(&id))
            .map(SavedKey::load)
            .transpose()?;
        if enrolled.is_none() {
            let daemons = SaltDaemons::of(&salt);
            daemons.check_no_proxy_has_id(&id)?;
            daemons.check_key_is_not_elsewhere(new_token.as_ref())?;
            daemons.let_minion_make_its_key().await;
            if !is_config_dir_certain && !KeyFiles(&salt).path(PRIVATE).exists() {
                daemons.check_no_minion_runs()?;
            }
        }
        let _keys = machine.lock_keys(&salt).await?;
        let &EnrolRequest { purpose, has_short_timeout, is_forced, .. } = request;
        Ok(Self {
            machine,
            purpose,
            salt,
            id,
            new_token,
            keeps_token_for_move,
            new_proof: request.proof.clone(),
            enrolled,
            contact,
            locked,
            is_accepted_now: false,
            is_config_dir_certain,
            has_short_timeout,
            is_forced,
            _keys,
        })
    }

    pub async fn run(mut self) -> Result<Report> {
        let on_disk = self.fix_key_files().await?;
        if self.purpose == Purpose::Gate
            && self.is_enrolled_key(&on_disk)
            && !self.locked.state.left
            && key_kind::suits(&self.salt, on_disk.kind())
            && !self.is_kind_due()
        {
            return Ok(self.let_minion_start(&on_disk));
        }
        let result = if self.has_short_timeout {
            let too_slow = || Kind::Unreachable.because("unreachable", "the server did not answer in time");
            tokio::time::timeout(SHORT_TIMEOUT, self.enrol_at_server(&on_disk))
                .await
                .unwrap_or_else(|_| Err(too_slow()))
        } else {
            self.enrol_at_server(&on_disk).await
        };
        // An enrolled minion gets its working key back whatever the server says, or if it says nothing.
        let has_failed = match &result {
            Ok(report) => !report.outcome.is_enrolled(),
            Err(failure) => failure.kind == Kind::Unreachable,
        };
        let may_fall_back = self.purpose == Purpose::Gate
            && self.new_token.is_none()
            && !self.locked.state.left
            && !self.has_replaced_enrolled(&on_disk);
        match self.enrolled.clone().filter(|_| has_failed && may_fall_back && !self.must_stay(&on_disk)) {
            Some(enrolled) => self.put_back(&enrolled, &on_disk).map(|()| self.let_minion_start(&enrolled)),
            None => result,
        }
    }

    async fn enrol_at_server(&mut self, on_disk: &KeyPair) -> Result<Report> {
        // Saved so that `saltward-agent run` can keep trying. A working enrolment is not overwritten by a
        // request that may fail.
        if self.locked.state.enrolment().is_none() {
            self.remember_request();
        }
        self.locked.save()?;
        // A key folder that cannot be written must not keep a working minion from being adopted.
        KeyFiles(&self.salt).record_config_dir().ok();

        // An older agent that was killed in a rotation could leave the enrolled key as the candidate too.
        let enrolled_id = self.enrolled.as_ref().map(KeyPair::id);
        self.locked.state.candidate.take_if(|candidate| candidate.id() == enrolled_id);

        let mut key = match self.locked.state.candidate.as_ref().map(SavedKey::load).transpose()? {
            Some(candidate) if self.is_accepted(&candidate).await? => candidate,
            _ => match self.next_kind(on_disk).await? {
                Some(kind) => self.staged_candidate(kind, on_disk)?,
                None => {
                    self.stage(on_disk, on_disk)?;
                    on_disk.clone()
                }
            },
        };
        let (mut reply, mut client) = match self.send_request(&key).await {
            Err(failure) if failure.code == key_kind::WRONG_KIND && self.may_offer_rsa_for(&key) => {
                SaltDaemons::of(&self.salt).check_all_can_use_new_key(self.machine, &Terms::default())?;
                key = self.staged_candidate(KeyKind::Rsa, on_disk)?;
                self.send_request(&key).await?
            }
            Err(failure) if failure.code == key_kind::WRONG_KIND => {
                self.fall_back(on_disk).await?;
                return Err(failure);
            }
            answer => answer?,
        };
        // A copied disk has the original's key, and may have its candidate too.
        for _ in 0..2 {
            if reply.outcome == Outcome::NewKeyNeeded {
                // If a working minion's key belongs to another id, the id that was named is not the one that
                // Salt looks up.
                if self.salt.looks_up_id() && KeyFiles(&self.salt).has_signed_in() {
                    return Err(naming::id_is_looked_up());
                }
                SaltDaemons::of(&self.salt).check_all_can_use_new_key(self.machine, &Terms::default())?;
                self.locked.state.candidate.take_if(|candidate| candidate.id() == Some(key.id()));
                key = self.staged_candidate(key_kind::to_make(&self.salt)?, on_disk)?;
                (reply, client) = self.send_request(&key).await?;
            }
        }

        reply.warnings.iter().for_each(|warning| tracing::warn!("warning: {}", text::printable(warning)));
        let mut report = self.report(reply.outcome, &key);
        if reply.outcome.is_enrolled() {
            if self.salt.looks_up_id() && matches!(reply.outcome, Outcome::Accepted | Outcome::Replaced) {
                cli::warn(format_args!(
                    "Salt looks the id up in sdb. To check that it is {}: saltward-agent verify",
                    self.id
                ));
            }
            let mut faults = self.configure_minion(&key, on_disk, reply, &client).await?.into_iter();
            // At the gate these are only warnings: the minion is about to start, and Salt reports them too.
            report.obstacle = if self.purpose == Purpose::Gate { None } else { faults.next() };
            faults.for_each(cli::warn);
            if matches!(self.purpose, Purpose::Enrol | Purpose::Gate) {
                report.is_kind_due = self.is_kind_due();
                let is_named = report.obstacle.as_ref().is_some_and(|it| it.code == key_kind::WRONG_KIND);
                if !report.is_kind_due
                    && !is_named
                    && let Some(fault) = key_kind::fault(&self.salt, key.kind())
                {
                    cli::warn(fault);
                }
            }
        } else {
            if reply.outcome != Outcome::Waiting {
                self.fall_back(on_disk).await?;
            }
            // After any other answer, the master may yet come to accept the key.
            if reply.outcome == Outcome::Refused {
                self.discard_staged();
            }
            let unknown = || {
                Kind::Failed
                    .because("bad-reply", "the server gave an answer that this agent does not know")
                    .next("Upgrade it.")
            };
            report.retry_after = Duration::from_millis(reply.retry_after_ms);
            report.obstacle = Some(reply.obstacle.unwrap_or_else(unknown));
        }
        Ok(report)
    }

    /// Leaves a pair in Salt's folder that Salt can use, and returns it.
    async fn fix_key_files(&mut self) -> Result<KeyPair> {
        let files = KeyFiles(&self.salt);
        let found = files.inspect()?;
        let enrolled_text = self.enrolled.as_ref().map_or("", |enrolled| enrolled.public().as_str());
        let key = match &found {
            Found::Valid(key) => return Ok(key.clone()),
            // The master may accept exactly that text, so it stays until the master has the plain key.
            Found::OddPublic(key) if !self.is_enrolled_key(key) => {
                if files.has_signed_in() {
                    self.check_key_may_change(&Terms::assumed(None, &self.contact)).await?;
                }
                return Ok(key.clone());
            }
            // An older agent enrolled some texts that are not plain keys, and the master has those.
            Found::OddPublic(key) if self.locked.state.enrolled.as_ref().is_some_and(SavedKey::is_odd) => {
                return Ok(key.clone());
            }
            Found::Unusable(key) | Found::OddPublic(key) => key.clone().written_as(enrolled_text),
            Found::Damaged if self.enrolled.is_none() && files.has_signed_in() => {
                return Err(Kind::Config
                    .because(
                        "bad-key",
                        "Salt has signed in with minion.pem, but it is not a key that saltward can read",
                    )
                    .next("To have a new one made, move it away."));
            }
            Found::Nothing | Found::Damaged => self.key_for_empty_folder()?,
        };
        // Once the key exists, the minion would send it to the master, even if the server refuses it.
        if matches!(found, Found::Nothing)
            && self.locked.state.enrolled.is_none()
            && self.is_config_dir_certain
        {
            gate::close(self.machine)?;
        }
        // A minion that has run since before its machine was cleaned still has the old key in memory.
        let had_a_key = self.enrolled.is_some() || self.locked.state.awaits_adoption();
        self.locked.state.restart_owed |= had_a_key || !matches!(found, Found::Nothing);
        self.locked.save()?;
        match found {
            Found::Unusable(_) | Found::OddPublic(_) => files.rewrite(&key)?,
            Found::Damaged => files.set_aside(PRIVATE, "damaged").and_then(|()| files.install(&key))?,
            _ => files.install(&key)?,
        }
        if matches!(found, Found::Nothing) && self.is_enrolled_key(&key) {
            tracing::warn!(
                "minion.pem was missing, so the enrolled key is back; for a new key, use rotate or seal"
            );
        }
        Ok(key)
    }

    pub(super) async fn check_key_may_change(&self, terms: &Terms) -> Result<()> {
        SaltDaemons::of(&self.salt).check_all_can_use_new_key(self.machine, terms)?;
        let check =
            SignInCheck { salt: &self.salt, state: &self.locked.state, contact: &self.contact, terms };
        if self.is_forced { Ok(()) } else { check.check_key_may_change().await }
    }

    /// Whether putting the enrolled key back could undo what an operator has done.
    fn must_stay(&self, on_disk: &KeyPair) -> bool {
        let has_changed_kind = self.enrolled.as_ref().is_some_and(|enrolled| {
            enrolled.kind() != on_disk.kind() && !key_kind::suits(&self.salt, enrolled.kind())
        });
        has_changed_kind || self.may_work_elsewhere()
    }

    /// Whether an operator may have accepted the key in Salt's folder on some master.
    fn may_work_elsewhere(&self) -> bool {
        let (files, known) = (KeyFiles(&self.salt), self.locked.state.master.as_ref());
        let has_moved = known.is_some_and(|known| {
            known.addresses != self.salt.sign_in.masters
                || known.key.zip(files.key_in(MASTER)).is_some_and(|(old, new)| old != new)
        });
        has_moved || files.has_surely_signed_in()
    }

    /// Nothing that goes wrong here may keep an enrolled minion from starting.
    fn let_minion_start(&mut self, key: &KeyPair) -> Report {
        self.locked.state.restart_owed = false;
        if let Err(failure) = self.salt.write_own(&self.id, None).and_then(|()| self.locked.save()) {
            tracing::warn!("{failure}");
        }
        self.report(Outcome::Unchanged, key)
    }

    pub(super) fn is_enrolled_key(&self, key: &KeyPair) -> bool {
        self.enrolled.as_ref().is_some_and(|enrolled| enrolled.id() == key.id())
    }

    pub(super) fn remember_request(&mut self) {
        let state = &mut self.locked.state;
        if state.id.as_ref() != Some(&self.id) {
            state.enrolled = None;
        }
        state.id = Some(self.id.clone());
        state.contact = Some(self.contact.clone());
        state.proof = self.new_proof.clone().or(state.proof.take().filter(|_| self.new_token.is_none()));
        state.token = self.new_token.clone().or(state.token.take());
    }

    /// The candidate is in the state before it is staged, so that no staged key is ever unknown to the agent.
    fn staged_candidate(&mut self, kind: KeyKind, on_disk: &KeyPair) -> Result<KeyPair> {
        let key = match self.locked.state.candidate.as_ref().map(SavedKey::load).transpose()? {
            Some(candidate) if candidate.kind() == kind => candidate,
            _ => {
                let key = KeyPair::generate_kind(kind, self.salt.key_bits)?;
                self.locked.state.candidate = Some(SavedKey::of(&key)?);
                self.locked.save()?;
                key
            }
        };
        self.stage(&key, on_disk)?;
        Ok(key)
    }

    /// Uses a heartbeat, because an enrolment request could create a hold.
    async fn is_accepted(&self, key: &KeyPair) -> Result<bool> {
        let request = Heartbeat { id: self.id.clone(), run: None, key_on_disk: None };
        Ok(Client::new(&self.contact, Some(key))?.send(&request).await?.enrolled)
    }

    async fn send_request(&self, key: &KeyPair) -> Result<(Enrolment, Client)> {
        let predecessor = self.enrolled.as_ref().filter(|enrolled| enrolled.id() != key.id());
        // A new key is accepted only on the old key's endorsement. If the stored token were sent too, a
        // machine whose key an operator deleted could come back just by changing its key.
        let token =
            self.new_token.as_ref().or(self.locked.state.token.as_ref().filter(|_| predecessor.is_none()));
        let request = Enroll {
            id: self.id.clone(),
            public_key: key.public().as_str().to_owned(),
            secret: token.and_then(|token| token.secret.clone()),
            endorsement: predecessor
                .zip(self.contact.pins.first())
                .map(|(old, &pin)| old.endorse(&self.id, key.id(), pin))
                .transpose()?,
            run: run_id::latest(&self.machine.state_dir),
            is_repeat: self.is_enrolled_key(key) && token == self.locked.state.token.as_ref(),
        };
        let client = Client::new(&self.contact, Some(key))?;
        let request = self.with_proofs(request, key.id(), &client).await?;
        Ok((client.send(&request).await?, client))
    }

    /// If something put a key in Salt's folder that the master does not accept, this puts the working key
    /// back.
    async fn fall_back(&mut self, on_disk: &KeyPair) -> Result<()> {
        let Some(enrolled) = self
            .enrolled
            .as_ref()
            .filter(|enrolled| enrolled.id() != on_disk.id() && !self.must_stay(on_disk))
        else {
            return Ok(());
        };
        if self.is_accepted(enrolled).await? { self.put_back(&enrolled.clone(), on_disk) } else { Ok(()) }
    }

    /// The other key stays as the candidate, in case the master has it after all.
    fn put_back(&mut self, enrolled: &KeyPair, on_disk: &KeyPair) -> Result<()> {
        if !matches!(KeyFiles(&self.salt).inspect()?, Found::Valid(key) if key.id() != enrolled.id()) {
            return Ok(());
        }
        let becomes_candidate = self.locked.state.candidate.is_none();
        if becomes_candidate {
            self.locked.state.candidate = Some(SavedKey::of(on_disk)?);
        }
        self.locked.state.restart_owed = true;
        self.locked.save()?;
        let files = KeyFiles(&self.salt);
        files.set_aside(PRIVATE, "unaccepted").and_then(|()| files.install(enrolled))?;
        if becomes_candidate {
            self.stage(on_disk, enrolled).unwrap_or_else(cli::warn);
        }
        Ok(())
    }

    fn report(&self, outcome: Outcome, key: &KeyPair) -> Report {
        let fingerprint = key.public().fingerprint(self.salt.hash_type);
        Report {
            id: self.id.clone(),
            outcome,
            fingerprint,
            obstacle: None,
            retry_after: Duration::ZERO,
            is_kind_due: false,
        }
    }
}
