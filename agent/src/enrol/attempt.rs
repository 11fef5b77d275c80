//! One try at enrolling, under the lock.
//!
//! A key is always saved before it is offered, and a working key is replaced only after its
//! successor is accepted. So wherever this is killed, running it again finishes the job.

use std::time::Duration;

use saltward_base::durable::{self, Lock};
use saltward_base::{Kind, Result, cli, text};
use saltward_proto::messages::{Enroll, Enrolment, Heartbeat, Outcome, Terms};
use saltward_proto::{Contact, MinionId, Token};
use saltward_salt::{KeyPair, MinionConfig};

use super::{Purpose, Report, Wish};
use crate::client::Client;
use crate::gate::bolt;
use crate::key_files::{Found, KeyFiles, MASTER, PRIVATE};
use crate::machine::{LockedState, Machine};
use crate::neighbours::Neighbours;
use crate::sign_in::{self, Examination};
use crate::state::{SavedKey, not_enrolled};
use crate::{naming, restart, run_id, tokens};

/// How long the server has in a hurried attempt. It leaves the gate time to put the working key back.
const HURRY: Duration = Duration::from_secs(3);

pub struct Attempt<'a> {
    pub(super) machine: &'a Machine,
    pub(super) purpose: Purpose,
    pub(super) salt: MinionConfig,
    pub(super) id: MinionId,
    /// A token that is new to this machine.
    pub(super) offered: Option<Token>,
    /// The key that this id has enrolled with.
    pub(super) enrolled: Option<KeyPair>,
    pub(super) contact: Contact,
    pub(super) locked: LockedState<'a>,
    is_hurried: bool,
    is_forced: bool,
    _keys: Option<Lock>,
}

impl<'a> Attempt<'a> {
    /// Finds out everything that could stop the enrolment before any of Salt's files is touched.
    pub async fn begin(machine: &'a Machine, wish: &Wish) -> Result<Self> {
        let salt = machine.salt()?;
        let locked = machine.lock().await?;
        let state = &locked.state;
        let is_gate_of_member = wish.purpose == Purpose::Gate && state.membership().is_some();
        let offered = match (wish.purpose, &wish.token) {
            (_, Some(token)) => Some(token.clone()),
            (Purpose::Enrol | Purpose::Gate, None) => match tokens::unused(machine, state) {
                Err(failure) if is_gate_of_member => {
                    tracing::warn!("{failure}");
                    None
                }
                result => result?,
            },
            (Purpose::Rotate, None) if state.membership().is_none() => return Err(not_enrolled()),
            (Purpose::Mend, None) if state.id.is_none() || state.left => return Err(not_enrolled()),
            _ => None,
        };
        let offered = offered.filter(|token| !is_gate_of_member || state.token.as_ref() != Some(token));
        let contact = offered.as_ref().map(|token| &token.contact).or(state.contact.as_ref()).cloned().ok_or_else(|| {
            let usual = machine.settings.token_file.display();
            Kind::Config
                .because("no-token", "this machine has no token, so it knows no server")
                .next(format_args!("Make one on the master with saltward token create, and give it in --token-file, SALTWARD_TOKEN or {usual}."))
        })?;
        // Only a person, or a new token, gives an enrolled machine another id.
        let keeps_its_id = matches!(wish.purpose, Purpose::Rotate | Purpose::Mend)
            || (is_gate_of_member && offered.is_none() && wish.id.is_none());
        let own_id = state.id.as_ref().filter(|_| keeps_its_id);
        own_id
            .filter(|_| state.membership().is_some())
            .map_or(Ok(()), |id| naming::check_unchanged(&salt, id))?;
        let id =
            naming::choose(wish.id.as_ref().or(own_id), offered.as_ref(), &salt, state, &machine.settings)?;
        let enrolled = state
            .enrolled
            .as_ref()
            .filter(|_| state.id.as_ref() == Some(&id))
            .map(SavedKey::load)
            .transpose()?;
        if enrolled.is_none() {
            let neighbours = Neighbours::of(&salt);
            neighbours.check_id_is_no_proxys(&id)?;
            neighbours.let_minion_make_its_key().await;
            if !machine.installation().is_certain && !KeyFiles(&salt).path(PRIVATE).exists() {
                neighbours.check_no_minion_runs()?;
            }
        }
        let _keys = machine.lock_keys(&salt).await?;
        let &Wish { purpose, is_hurried, is_forced, .. } = wish;
        Ok(Self {
            machine,
            purpose,
            salt,
            id,
            offered,
            enrolled,
            contact,
            locked,
            is_hurried,
            is_forced,
            _keys,
        })
    }

    pub async fn make(mut self) -> Result<Report> {
        let on_disk = self.mend_key_files().await?;
        if self.purpose == Purpose::Gate && self.is_enrolled_key(&on_disk) && !self.locked.state.left {
            return Ok(self.open_the_gate(&on_disk));
        }
        let asked = if self.is_hurried {
            let too_slow = || Kind::Unreachable.because("unreachable", "the server did not answer in time");
            tokio::time::timeout(HURRY, self.ask_and_act(&on_disk)).await.unwrap_or_else(|_| Err(too_slow()))
        } else {
            self.ask_and_act(&on_disk).await
        };
        // An enrolled minion gets its working key back whatever the server says, or if it says nothing.
        let has_failed = match &asked {
            Ok(report) => !report.outcome.is_enrolled(),
            Err(failure) => failure.kind == Kind::Unreachable,
        };
        let may_fall_back =
            self.purpose == Purpose::Gate && self.offered.is_none() && !self.locked.state.left;
        match self.enrolled.clone().filter(|_| has_failed && may_fall_back && !self.may_work_elsewhere()) {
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
        // A key folder that cannot be written must not keep a working minion from being adopted.
        KeyFiles(&self.salt).note_user().ok();

        let mut key = match self.locked.state.candidate.as_ref().map(SavedKey::load).transpose()? {
            Some(candidate) if self.is_accepted(&candidate).await? => candidate,
            _ if self.purpose == Purpose::Rotate => {
                self.check_rotation().await?;
                self.candidate()?
            }
            _ => on_disk.clone(),
        };
        let (mut reply, mut client) = self.ask(&key).await?;
        // A copied disk has the original's key, and may have its candidate too.
        for _ in 0..2 {
            if reply.outcome == Outcome::NewKeyNeeded {
                // A working minion's key is another id's if the id that was named is not the one it looks up.
                if self.salt.looks_up_id() && KeyFiles(&self.salt).has_signed_in() {
                    return Err(naming::id_is_looked_up());
                }
                Neighbours::of(&self.salt).check_will_follow(self.machine, &Terms::default())?;
                self.locked.state.candidate.take_if(|candidate| candidate.id() == Some(key.id()));
                key = self.candidate()?;
                (reply, client) = self.ask(&key).await?;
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
            let mut faults = self.settle_in(&key, on_disk, reply, &client).await?.into_iter();
            // The minion is about to start, and Salt will say the same.
            report.obstacle = if self.purpose == Purpose::Gate { None } else { faults.next() };
            faults.for_each(cli::warn);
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
    async fn mend_key_files(&mut self) -> Result<KeyPair> {
        let files = KeyFiles(&self.salt);
        let found = files.inspect()?;
        let enrolled_text = self.enrolled.as_ref().map_or("", |enrolled| enrolled.public().as_str());
        let key = match &found {
            Found::Sound(key) => return Ok(key.clone()),
            // The master may accept that very text, so it stays until the master has the plain one.
            Found::AmongOtherText(key) if !self.is_enrolled_key(key) => {
                if files.has_signed_in() {
                    self.check_key_may_change(&Terms::assumed(None, &self.contact)).await?;
                }
                return Ok(key.clone());
            }
            Found::Unusable(key) | Found::AmongOtherText(key) => key.clone().written_as(enrolled_text),
            Found::Damaged if self.enrolled.is_none() && files.has_signed_in() => {
                return Err(Kind::Config
                    .because(
                        "bad-key",
                        "Salt has signed in with minion.pem, but it is no RSA key that saltward can read",
                    )
                    .next("To have a new one made, move it away."));
            }
            Found::Nothing | Found::Damaged => {
                self.enrolled.clone().map_or_else(|| KeyPair::generate(self.salt.key_bits), Ok)?
            }
        };
        // From here on the key would be sent to the master, whatever the server says of it.
        if matches!(found, Found::Nothing)
            && self.locked.state.enrolled.is_none()
            && self.machine.installation().is_certain
        {
            bolt::close(self.machine)?;
        }
        self.locked.state.restart_owed |= self.enrolled.is_some() || !matches!(found, Found::Nothing);
        self.locked.save()?;
        match found {
            Found::Unusable(_) | Found::AmongOtherText(_) => files.rewrite(&key)?,
            Found::Damaged => files.set_aside(PRIVATE, "damaged").and_then(|()| files.install(&key))?,
            _ => files.install(&key)?,
        }
        if matches!(found, Found::Nothing) && self.enrolled.is_some() {
            tracing::warn!(
                "minion.pem was missing, so the enrolled key is back; for a new key, use rotate or seal"
            );
        }
        Ok(key)
    }

    async fn check_rotation(&self) -> Result<()> {
        restart::check_possible(self.machine)?;
        let client = Client::new(&self.contact, self.enrolled.as_ref())?;
        let terms = match sign_in::exchange(&client, &self.id, None).await {
            // The enrolment table has the reason, and the last word.
            Err(failure) if failure.code == "not-enrolled" => None,
            terms => terms?,
        };
        self.check_key_may_change(&terms.unwrap_or_else(|| Terms::assumed(None, &self.contact))).await
    }

    async fn check_key_may_change(&self, terms: &Terms) -> Result<()> {
        Neighbours::of(&self.salt).check_will_follow(self.machine, terms)?;
        let examination =
            Examination { salt: &self.salt, state: &self.locked.state, contact: &self.contact, terms };
        if self.is_forced { Ok(()) } else { examination.check_key_may_change().await }
    }

    /// Whether the key in Salt's folder may be one that an operator has had some master accept.
    fn may_work_elsewhere(&self) -> bool {
        let (files, known) = (KeyFiles(&self.salt), self.locked.state.master.as_ref());
        let has_moved = known.is_some_and(|known| {
            known.addresses != self.salt.sign_in.masters
                || known.key.zip(files.key_in(MASTER)).is_some_and(|(old, new)| old != new)
        });
        has_moved || files.has_surely_signed_in()
    }

    /// Nothing that goes wrong here may keep an enrolled minion from starting.
    fn open_the_gate(&mut self, key: &KeyPair) -> Report {
        self.locked.state.restart_owed = false;
        if let Err(failure) = self.salt.write_own_for(&self.id, None).and_then(|()| self.locked.save()) {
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

    /// If something put a key in Salt's folder that the master will not have, the working one goes back.
    async fn fall_back(&mut self, on_disk: &KeyPair) -> Result<()> {
        let Some(enrolled) = self
            .enrolled
            .as_ref()
            .filter(|enrolled| enrolled.id() != on_disk.id() && !self.may_work_elsewhere())
        else {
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
