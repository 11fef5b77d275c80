//! The order of steps for agents' requests and timed duties that need more than one transaction.

use std::slice;

use saltward_base::Result;
use saltward_proto::messages::Admitted;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{FingerprintPrefix, PlainKey};

use super::{Guardian, Next};
use crate::api::Changes;
use crate::commands::enrol::{self, Answer};
use crate::commands::machines::{self, Surveyed};
use crate::commands::provisioner::Credential;
use crate::commands::silence::LastPing;
use crate::commands::{admit, leave, provisioner, syndics, upkeep};
use crate::keys::lifecycle;
use crate::model::{Ending, Incarnation};
use crate::registry::Transaction;

const DESTROYED: &str = "its provisioner destroyed the machine";

impl Guardian {
    /// A good answer is given only once the key has been read back from the store.
    pub fn enrol(&mut self, request: &enrol::Request) -> Result<Answer> {
        request.id.check_new()?;
        self.settle(&request.id, false)?;
        let (answer, _) = self.decide(&[], |tx, pings| enrol::decide(tx, pings, request))?;
        if !answer.outcome.is_enrolled() {
            return Ok(answer);
        }
        self.reconcile(slice::from_ref(&request.id))?.map_or(Ok(()), Err)?;
        enrol::confirm(&self.cx, request, answer)
    }

    /// Says whether `key` had the id.
    pub fn leave(&mut self, id: &MinionId, key: KeyId, run: Option<u64>) -> Result<bool> {
        self.settle(id, true)?;
        self.end_for_good(leave::check(&self.cx, id, key, run)?, Ending::Left, "its agent left")
    }

    /// The same for a provisioner.
    pub fn retire(
        &mut self,
        credential: &Credential,
        id: &MinionId,
        key: &FingerprintPrefix,
    ) -> Result<bool> {
        provisioner::check_fingerprint(key)?;
        let pool = provisioner::act_as(&mut self.cx, credential, id)?.pool;
        self.settle(id, true)?;
        let named = provisioner::check(&self.cx, id, key, &pool)?;
        self.end_for_good(named, Ending::Retired, DESTROYED)
    }

    /// The same, for whichever key `grant` let in.
    pub fn retire_granted(&mut self, credential: &Credential, id: &MinionId, grant: &str) -> Result<bool> {
        provisioner::check_token_id(grant)?;
        let pool = provisioner::act_as(&mut self.cx, credential, id)?.pool;
        // First, so that no other server can let a key in with it afterwards.
        self.transact(|tx| provisioner::revoke_if_unused(tx, id, grant, &pool))?;
        self.settle(id, true)?;
        let granted = provisioner::check_granted(&self.cx, id, grant, &pool)?;
        self.end_for_good(granted, Ending::Retired, DESTROYED)
    }

    /// A provisioner's `admit`. The caller reads the key back, which may have to wait for Salt's cache.
    pub fn admit(&mut self, credential: &Credential, id: &MinionId, key: &PlainKey) -> Result<Admitted> {
        id.check_new()?;
        let credential = provisioner::act_as(&mut self.cx, credential, id)?;
        self.settle(id, false)?;
        let request = admit::Request { id, key, pool: &credential.pool, provisioner: Some(&credential.id) };
        let mut report = Changes::default();
        let ((outcome, token_id), _) = self.decide(&[], |tx, pings| {
            tx.spend_token(&credential.id)?;
            admit::decide(tx, pings, request, &mut report)
        })?;
        self.reconcile(slice::from_ref(id))?.map_or(Ok(()), Err)?;
        let warnings =
            report.skipped.into_iter().filter(|note| note.id.is_none()).map(|note| note.message).collect();
        Ok(Admitted {
            id: id.clone(),
            outcome,
            fingerprint: self.cx.fingerprint(key).to_string(),
            token_id,
            warnings,
        })
    }

    fn end_for_good(&mut self, old: Option<Incarnation>, how: Ending, why: &str) -> Result<bool> {
        let Some(old) = old else { return Ok(false) };
        let ids = [old.minion.clone()];
        // Another server may have ended it meanwhile.
        let current =
            |tx: &Transaction| tx.incarnation(&old.minion, old.key.id()).map(|it| it.unwrap_or(old.clone()));
        let (has_changed, promises) =
            self.decide(&ids, |tx, _| lifecycle::end_for_good(tx, current(tx)?, how, why))?;
        self.reconcile(&ids)?.map_or(Ok(()), Err)?;
        promises.iter().try_for_each(|promise| promise.read_back(&self.cx)).map(|()| has_changed)
    }

    /// Has the parts react to `ids` as if they had changed.
    pub fn touch(&mut self, ids: &[MinionId]) -> Result<()> {
        self.transact(|tx| {
            ids.iter().for_each(|id| tx.touch(id));
            Ok(())
        })
    }

    pub fn protect_syndics(&mut self) -> Result<()> {
        let ids = syndics::unprotected(&self.cx, self.parts.observer.hints())?;
        if ids.is_empty() {
            return Ok(());
        }
        let protected = self.transact(|tx| ids.iter().try_for_each(|id| syndics::protect(tx, id)));
        protected.inspect_err(|_| ids.into_iter().for_each(|id| self.parts.observer.hints().add_syndic(id)))
    }

    pub fn due_for_last_ping(&mut self) -> Result<Vec<MinionId>> {
        self.synced()?;
        self.protect_syndics()?;
        self.parts.pings.due_for_last_ping(&self.cx)
    }

    pub(super) fn check_brakes(&mut self) -> Result<()> {
        self.parts.pings.check_brakes(&self.cx)
    }

    pub fn record_readings(&mut self, all: &[Surveyed]) -> Result<()> {
        let new: Vec<_> =
            self.transact(|tx| all.iter().map(|it| machines::record_reading(tx, it)).collect())?;
        for (Surveyed { id, .. }, machine) in all.iter().zip(new) {
            machine.iter().for_each(|machine| self.cx.roster.set_machine(id, machine));
        }
        Ok(())
    }

    /// Sets or clears `minion-down` for `ids`, which were in that ping.
    pub fn judge_minions(&mut self, ping: &LastPing, ids: &[MinionId]) -> Result<()> {
        let down: Vec<_> =
            self.transact(|tx| ids.iter().map(|id| machines::judge_minion(tx, ping, id)).collect())?;
        for (id, is_down) in ids.iter().zip(down).filter_map(|(id, is_down)| Some((id, is_down?))) {
            self.cx.roster.note_minion_check(id, !is_down, self.cx.now.listened);
        }
        Ok(())
    }

    pub fn tidy(&mut self, last_token: &mut String, batch: usize) -> Result<Next> {
        self.sweep_displaced()?;
        let is_more = self.cx.leads()? && self.transact(|tx| upkeep::tidy(tx, last_token, batch))?;
        self.parts.trust_list.forget_departures(self.cx.ssh_horizons()?);
        Ok(Next::turn_if(is_more))
    }
}
