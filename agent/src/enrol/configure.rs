//! Giving the minion all that it needs to sign in with a key that the master now accepts.

use saltward_base::{Failure, Kind, Result, cli};
use saltward_proto::messages::{Enrolment, Outcome, Terms};
use saltward_salt::{KeyPair, KeyText, MasterAddress, PlainKey};

use super::Purpose;
use super::attempt::Attempt;
use crate::client::Client;
use crate::key_files::{KeyFiles, MASTER, SYNDIC_MASTER};
use crate::sign_in::{self, SignInCheck};
use crate::state::SavedKey;
use crate::{gate, identity, key_kind, tokens};

impl Attempt<'_> {
    /// Returns the faults that still keep the minion from signing in.
    pub(super) async fn configure_minion(
        &mut self,
        key: &KeyPair,
        on_disk: &KeyPair,
        reply: Enrolment,
        client: &Client,
    ) -> Result<Vec<Failure>> {
        // Found out first, since a new key has never signed in.
        let has_signed_in = KeyFiles(&self.salt).has_signed_in();
        self.install(key, on_disk)?;

        let terms = self.terms(&reply, client).await?;
        let masters = self.masters_to_write(&terms, reply.outcome, has_signed_in, client).await;
        let current_id = self.salt.current_id()?;
        let needs_restart = reply.restart_minion
            || current_id.as_ref().is_some_and(|id| id != self.id.as_str())
            || (self.has_run() && masters.is_some() && !self.salt.has_master());
        if needs_restart && !self.locked.state.restart_owed {
            // Saved first: once the files are right, nothing would show that a restart is owed.
            self.locked.state.restart_owed = true;
            self.locked.save()?;
        }

        let written = self.write_own(masters.as_deref(), terms.port);
        let is_only_a_new_key =
            key.id() != on_disk.id() && masters.is_none() && current_id.as_deref() == Some(self.id.as_str());
        match written {
            // The minion needs its restart, and can do without that file.
            Err(failure) if is_only_a_new_key => cli::warn(failure),
            written => written?,
        }
        let salt = self.salt.read_again()?;
        let has_moved = self.has_run() && salt.sign_in.masters != self.salt.sign_in.masters;
        self.salt = salt;

        let contact = client.updated_contact(reply.contact);
        let check =
            SignInCheck { salt: &self.salt, state: &self.locked.state, contact: &contact, terms: &terms };
        let findings = check.findings().await?;
        let was_stale = match &terms.public_key {
            Some(text) if findings.should_install_master_key => self.install_master_key(text)?,
            _ => false,
        };
        let known_master = check.known_master();
        // The running agent and the gate go on, and wait for their turn or for another config.
        let lockout = match self.purpose {
            Purpose::Enrol => check
                .wait_for_master_key()
                .or_else(|| key_kind::refused_by_master(key.kind(), self.masters_kind(&terms))),
            Purpose::Gate | Purpose::Rotate | Purpose::Fix => None,
        };

        gate::open(self.machine)?;
        self.remember_request();
        let state = &mut self.locked.state;
        state.contact = Some(contact);
        state.enrolled = Some(SavedKey::of(key)?);
        state.master = known_master.or(state.master.take());
        // Another candidate may be held, and an operator may yet approve it.
        let has_changed = key.id() != on_disk.id() || reply.outcome != Outcome::Unchanged;
        state.candidate.take_if(|candidate| has_changed || candidate.id() == Some(key.id()));
        state.left = false;
        state.restart_owed = (state.restart_owed || has_moved || was_stale) && self.purpose != Purpose::Gate;
        if matches!(self.purpose, Purpose::Enrol | Purpose::Gate) && !self.keeps_token_for_move {
            state.token_file_used = tokens::file_hash(self.machine);
        }
        identity::take_marks(&self.salt, state);
        if state.candidate.is_some() {
            self.locked.save()?;
        } else {
            KeyFiles(&self.salt).discard_staged().unwrap_or_else(cli::warn);
            self.locked.save_in_reserved_space()?;
        }
        if !findings.faults.is_empty() || reply.outcome == Outcome::Unchanged {
            sign_in::request_terms(client, &self.id, Some(&findings.faults)).await.ok();
        }
        Ok(findings.faults.into_iter().chain(lockout).collect())
    }

    fn write_own(&self, masters: Option<&[String]>, port: Option<u16>) -> Result<()> {
        // A script or an operator may have removed or changed the id while the server was asked.
        if self.purpose == Purpose::Fix && identity::finds_deliberate_act(&self.salt, &self.locked.state) {
            return Ok(());
        }
        let hosts: Option<Vec<_>> = masters.map(|masters| masters.iter().map(String::as_str).collect());
        self.salt.write_own(&self.id, hosts.as_deref().zip(port))
    }

    /// Says whether it took the place of another. A master's key may be of any kind and size.
    fn install_master_key(&self, text: &str) -> Result<bool> {
        let Some(key) = PlainKey::from_text(text) else {
            return Err(
                Kind::Failed.because("bad-key", "what the server sent as the master's key is no plain key")
            );
        };
        KeyFiles(&self.salt).install_master_key(&key)
    }

    /// The key is already accepted, so a failed request matters only to a minion that does not know its
    /// master yet.
    async fn terms(&self, reply: &Enrolment, client: &Client) -> Result<Terms> {
        match sign_in::request_terms(client, &self.id, None).await {
            Ok(Some(terms)) => return Ok(terms),
            Err(failure) if self.enrolled.is_none() && !self.salt.has_master() => return Err(failure),
            Ok(None) | Err(_) => {}
        }
        let public_key = reply.master.as_ref().and_then(|master| master.public_key.clone());
        let key = public_key.as_deref().and_then(KeyText::found).map(|key| key.id());
        Ok(Terms {
            public_key,
            port: reply.master.as_ref().map(|master| master.port),
            ..Terms::assumed(key, &self.contact)
        })
    }

    fn has_run(&self) -> bool {
        let files = KeyFiles(&self.salt);
        [self.salt.id_cache.clone(), files.path(MASTER), files.path(SYNDIC_MASTER)]
            .iter()
            .any(|path| path.exists())
    }

    /// `None` leaves the minion with the master that it has.
    async fn masters_to_write(
        &self,
        terms: &Terms,
        outcome: Outcome,
        has_signed_in: bool,
        client: &Client,
    ) -> Option<Vec<String>> {
        let may_set_master =
            self.enrolled.is_none() || self.purpose == Purpose::Enrol || self.new_token.is_some();
        let is_wanted = if self.salt.has_master() {
            let old = self.locked.state.contact.as_ref();
            let has_moved = old.is_some_and(|old| old.servers != self.contact.servers);
            self.salt.has_own_master() && (has_moved || !terms.hosts.is_empty())
        } else {
            // A minion that has signed in finds a master somehow, perhaps by Salt's default name.
            let has_signed_in = has_signed_in || outcome == Outcome::Unchanged;
            let finds_one = self.has_run()
                && (outcome == Outcome::Adopted
                    || (has_signed_in && sign_in::default_name_resolves(&self.salt).await));
            !finds_one && self.salt.sign_in.masters.is_some()
        };
        if !may_set_master || !is_wanted {
            return None;
        } else if !terms.hosts.is_empty() {
            return Some(terms.hosts.clone());
        }
        // The server's address may belong to a load balancer that does not forward Salt's ports.
        let master = MasterAddress { host: client.server()?.host().to_owned(), port: terms.port? };
        (!terms.is_up || sign_in::port_answers(&master).await).then(|| vec![master.host])
    }
}
