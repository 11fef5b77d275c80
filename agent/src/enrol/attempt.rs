//! One try at enrolling, under the lock.
//!
//! A key is always saved before it is offered, and a working key is replaced only after its
//! successor is accepted. So wherever this is killed, running it again finishes the job.

use std::time::Duration;

use saltward_base::durable::{self, Lock};
use saltward_base::{Kind, Result, text};
use saltward_proto::messages::{Enroll, Enrolment, Heartbeat, Outcome};
use saltward_proto::{Contact, MinionId, Token};
use saltward_salt::{KeyPair, KeyText, MinionConfig, OwnSettings};

use super::{Purpose, Report, Wish};
use crate::client::Client;
use crate::key_files::{Found, KeyFiles, MASTER, PRIVATE};
use crate::machine::{LockedState, Machine};
use crate::state::{SavedKey, not_enrolled};
use crate::{naming, run_id, tokens};

pub struct Attempt<'a> {
    machine: &'a Machine,
    purpose: Purpose,
    salt: MinionConfig,
    id: MinionId,
    /// A token that is new to this machine.
    offered: Option<Token>,
    /// The key that this id has enrolled with.
    enrolled: Option<KeyPair>,
    contact: Contact,
    locked: LockedState<'a>,
    _keys: Option<Lock>,
}

impl<'a> Attempt<'a> {
    /// Finds out everything that could stop the enrolment before any of Salt's files is touched.
    pub async fn begin(machine: &'a Machine, wish: &Wish) -> Result<Self> {
        let salt = machine.salt()?;
        let locked = machine.lock().await?;
        let state = &locked.state;
        let offered = match (wish.purpose, &wish.token) {
            (_, Some(token)) => Some(token.clone()),
            (Purpose::Enrol | Purpose::Gate, None) if token_file_hash(machine) != state.token_file_used => {
                match tokens::from_file(&machine.settings.token_file) {
                    Err(failure) if wish.purpose == Purpose::Gate && state.membership().is_some() => {
                        tracing::warn!("{failure}");
                        None
                    }
                    result => result?,
                }
            }
            (Purpose::Rotate, None) if state.membership().is_none() => return Err(not_enrolled()),
            (Purpose::Mend, None) if state.id.is_none() || state.left => return Err(not_enrolled()),
            _ => None,
        };
        let contact = offered.as_ref().map(|token| &token.contact).or(state.contact.as_ref()).cloned().ok_or_else(|| {
            let usual = machine.settings.token_file.display();
            Kind::Config
                .because("no-token", "this machine has no token, so it knows no server")
                .next(format_args!("Make one on the master with saltward token create, and give it in --token-file, SALTWARD_TOKEN or {usual}."))
        })?;
        let own_id = state.id.as_ref().filter(|_| matches!(wish.purpose, Purpose::Rotate | Purpose::Mend));
        let id =
            naming::choose(wish.id.as_ref().or(own_id), offered.as_ref(), &salt, state, &machine.settings)?;
        let enrolled = state
            .enrolled
            .as_ref()
            .filter(|_| state.id.as_ref() == Some(&id))
            .map(SavedKey::load)
            .transpose()?;
        let keys = machine.lock_keys(&salt).await?;
        Ok(Self { machine, purpose: wish.purpose, salt, id, offered, enrolled, contact, locked, _keys: keys })
    }

    pub async fn make(mut self) -> Result<Report> {
        let on_disk = self.mend_key_files()?;
        if self.purpose == Purpose::Gate && self.is_enrolled_key(&on_disk) && !self.locked.state.left {
            return Ok(self.open_the_gate(&on_disk));
        }
        let asked = self.ask_and_act(&on_disk).await;
        if let Err(failure) = &asked
            && failure.kind == Kind::Unreachable
            && self.purpose == Purpose::Gate
            && self.awaits_adoption()?
        {
            tracing::warn!("the minion has signed in before, so it starts without being enrolled: {failure}");
            return Ok(self.report(Outcome::Unchanged, &on_disk));
        }
        // An enrolled minion starts whatever the server says, or if it says nothing.
        let has_failed = match &asked {
            Ok(report) => report.obstacle.is_some(),
            Err(failure) => failure.kind == Kind::Unreachable,
        };
        let may_fall_back =
            self.purpose == Purpose::Gate && self.offered.is_none() && !self.locked.state.left;
        match self.enrolled.clone().filter(|_| has_failed && may_fall_back) {
            Some(enrolled) => self.put_back(&enrolled, &on_disk).map(|()| self.open_the_gate(&enrolled)),
            None => asked,
        }
    }

    async fn ask_and_act(&mut self, on_disk: &KeyPair) -> Result<Report> {
        // So that `run` can go on asking. An enrolment that works is not disturbed by one that may not.
        if self.locked.state.membership().is_none() {
            self.remember_request();
        }
        self.locked.save()?;

        let mut key = match self.locked.state.candidate.as_ref().map(SavedKey::load).transpose()? {
            Some(candidate) if self.is_accepted(&candidate).await? => candidate,
            _ if self.purpose == Purpose::Rotate => self.candidate()?,
            _ => on_disk.clone(),
        };
        let (mut reply, mut client) = self.ask(&key).await?;
        // A copied disk has the original's key, and may have its candidate too.
        for _ in 0..2 {
            if reply.outcome == Outcome::NewKeyNeeded {
                self.locked.state.candidate.take_if(|candidate| candidate.id() == Some(key.id()));
                key = self.candidate()?;
                (reply, client) = self.ask(&key).await?;
            }
        }

        reply.warnings.iter().for_each(|warning| tracing::warn!("warning: {}", text::printable(warning)));
        let mut report = self.report(reply.outcome, &key);
        if reply.outcome.is_enrolled() {
            self.settle_in(&key, on_disk, reply, &client)?;
        } else {
            if reply.outcome != Outcome::Waiting {
                self.fall_back(on_disk).await?;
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
    fn mend_key_files(&mut self) -> Result<KeyPair> {
        let files = KeyFiles(&self.salt);
        let found = files.inspect()?;
        let key = match &found {
            Found::Sound(key) => return Ok(key.clone()),
            Found::Unusable(key) => key
                .clone()
                .written_as(self.enrolled.as_ref().map_or("", |enrolled| enrolled.public().as_str())),
            Found::Nothing | Found::Damaged => {
                self.enrolled.clone().map_or_else(|| KeyPair::generate(self.salt.key_bits), Ok)?
            }
        };
        self.locked.state.restart_owed |= self.enrolled.is_some() || !matches!(found, Found::Nothing);
        self.locked.save()?;
        match found {
            Found::Unusable(_) => files
                .write_public(&key)
                .inspect(|()| tracing::warn!("made minion.pub again from minion.pem"))?,
            Found::Damaged => files.set_aside(PRIVATE, "damaged").and_then(|()| files.install(&key))?,
            _ => files.install(&key)?,
        }
        Ok(key)
    }

    /// Nothing that goes wrong here may keep an enrolled minion from starting.
    fn open_the_gate(&mut self, key: &KeyPair) -> Report {
        self.locked.state.restart_owed = false;
        if let Err(failure) =
            self.salt.write_own(&OwnSettings { id: &self.id, master: None }).and_then(|()| self.locked.save())
        {
            tracing::warn!("{failure}");
        }
        self.report(Outcome::Unchanged, key)
    }

    fn awaits_adoption(&self) -> Result<bool> {
        let keeps_its_id = self.salt.current_id()?.as_deref() == Some(self.id.as_str());
        Ok(self.locked.state.enrolled.is_none() && keeps_its_id && KeyFiles(&self.salt).has_signed_in())
    }

    fn is_enrolled_key(&self, key: &KeyPair) -> bool {
        self.enrolled.as_ref().is_some_and(|enrolled| enrolled.id() == key.id())
    }

    fn remember_request(&mut self) {
        let state = &mut self.locked.state;
        if state.id.as_ref() != Some(&self.id) {
            state.enrolled = None;
        }
        state.id = Some(self.id.clone());
        state.contact = Some(self.contact.clone());
        state.token = self.offered.clone().or(state.token.take());
    }

    fn candidate(&mut self) -> Result<KeyPair> {
        durable::check_writable(&self.salt.pki_dir)?;
        if let Some(candidate) = &self.locked.state.candidate {
            return candidate.load();
        }
        let key = KeyPair::generate(self.salt.key_bits)?;
        self.locked.state.candidate = Some(SavedKey::of(&key)?);
        self.locked.save().map(|()| key)
    }

    /// Asks without making a hold.
    async fn is_accepted(&self, key: &KeyPair) -> Result<bool> {
        let question = Heartbeat { id: self.id.clone(), run: None, key_on_disk: None };
        Ok(Client::new(&self.contact, Some(key))?.ask(&question).await?.enrolled)
    }

    async fn ask(&self, key: &KeyPair) -> Result<(Enrolment, Client)> {
        let predecessor = self.enrolled.as_ref().filter(|enrolled| enrolled.id() != key.id());
        // A successor gets in by its predecessor's word alone. With the stored token too, a machine
        // whose key an operator deleted could come back just by changing it.
        let token =
            self.offered.as_ref().or(self.locked.state.token.as_ref().filter(|_| predecessor.is_none()));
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
        Ok((client.ask(&request).await?, client))
    }

    /// Gives the minion all that it needs to sign in with `key`, which the master now accepts.
    fn settle_in(
        &mut self,
        key: &KeyPair,
        on_disk: &KeyPair,
        reply: Enrolment,
        client: &Client,
    ) -> Result<()> {
        let files = KeyFiles(&self.salt);
        let has_run = self.salt.id_cache.exists() || files.path(MASTER).exists();
        // A minion that the master already knew finds it somehow, perhaps by the default name.
        let finds_master = self.salt.has_master()
            || (has_run && matches!(reply.outcome, Outcome::Adopted | Outcome::Unchanged));
        let mut needs_restart = reply.restart_minion
            || key.id() != on_disk.id()
            || (self.enrolled.is_some() && !self.is_enrolled_key(key))
            || self.salt.current_id()?.is_some_and(|id| id != self.id.as_str())
            || (has_run && !finds_master);
        // Saved first: once the files are right, nothing would show that a restart is owed.
        self.locked.state.restart_owed |= needs_restart;
        self.locked.save()?;

        // The master archives the old key, and restoring it there is of use only with its private half.
        let old = self.enrolled.as_ref().unwrap_or(on_disk);
        if old.id() != key.id() {
            files.keep_as_previous(old)?;
        }
        if key.id() != on_disk.id() {
            files.install(key)?;
        }
        if let Some(master_key) = reply.master.as_ref().and_then(|master| master.public_key.as_deref()) {
            needs_restart |= files.install_master_key(&KeyText::parse(master_key)?)?;
        }
        let has_moved =
            self.locked.state.contact.as_ref().is_some_and(|old| old.servers != self.contact.servers);
        let master = client
            .server()
            .zip(reply.master.as_ref())
            .filter(|_| !finds_master || (has_moved && self.salt.has_master()));
        self.salt.write_own(&OwnSettings {
            id: &self.id,
            master: master.map(|(server, master)| (server.host(), master.port)),
        })?;

        self.remember_request();
        let state = &mut self.locked.state;
        state.contact = Some(client.updated_contact(reply.contact));
        state.enrolled = Some(SavedKey::of(key)?);
        // Another candidate may be held, and an operator may yet approve it.
        state.candidate.take_if(|_| key.id() != on_disk.id() || reply.outcome != Outcome::Unchanged);
        state.left = false;
        state.restart_owed = (state.restart_owed || needs_restart) && self.purpose != Purpose::Gate;
        if matches!(self.purpose, Purpose::Enrol | Purpose::Gate) {
            state.token_file_used = token_file_hash(self.machine);
        }
        self.locked.save()
    }

    /// If something put a key in Salt's folder that the master will not have, the working one goes back.
    async fn fall_back(&mut self, on_disk: &KeyPair) -> Result<()> {
        let Some(enrolled) = self.enrolled.as_ref().filter(|enrolled| enrolled.id() != on_disk.id()) else {
            return Ok(());
        };
        if self.is_accepted(enrolled).await? { self.put_back(&enrolled.clone(), on_disk) } else { Ok(()) }
    }

    /// The other key stays as the candidate, in case the master has it after all.
    fn put_back(&mut self, enrolled: &KeyPair, on_disk: &KeyPair) -> Result<()> {
        if !matches!(KeyFiles(&self.salt).inspect()?, Found::Sound(key) if key.id() != enrolled.id()) {
            return Ok(());
        }
        if self.locked.state.candidate.is_none() {
            self.locked.state.candidate = Some(SavedKey::of(on_disk)?);
        }
        self.locked.state.restart_owed = true;
        self.locked.save()?;
        let files = KeyFiles(&self.salt);
        files.set_aside(PRIVATE, "unaccepted").and_then(|()| files.install(enrolled))
    }

    fn report(&self, outcome: Outcome, key: &KeyPair) -> Report {
        let fingerprint = key.public().fingerprint(self.salt.hash_type);
        Report { id: self.id.clone(), outcome, fingerprint, obstacle: None, retry_after: Duration::ZERO }
    }
}

fn token_file_hash(machine: &Machine) -> Option<String> {
    text::read(&machine.settings.token_file)
        .ok()
        .flatten()
        .map(|text| saltward_proto::Secret::from(text).hash())
}
