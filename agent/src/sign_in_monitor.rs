//! The running agent's check that the minion can sign in. After a pass, it is repeated only when something
//! changes.

use saltward_base::{Failure, Result};
use saltward_proto::KeyId;
use saltward_proto::messages::{Pulse, Readiness, Terms};
use saltward_salt::{MasterFinger, MinionConfig, SignInOptions};

use crate::key_files::{KeyFiles, MASTER};
use crate::machine::Machine;
use crate::restart;
use crate::session::Session;
use crate::sign_in::{self, Findings, SignInCheck};
use crate::state::State;

#[derive(Default)]
pub struct SignInMonitor {
    /// The options, the cached master key and the master's own key, when the check last passed.
    in_order: Option<(SignInOptions, Option<String>, Option<KeyId>)>,
    /// What the server was last told, for `saltward show`.
    faults: Vec<Failure>,
    /// Why the agent could not fix the minion's files.
    fix_failure: Option<Failure>,
}

impl SignInMonitor {
    pub fn set_fix_failure(&mut self, fix_failure: Option<&Failure>) {
        if self.fix_failure.as_ref() != fix_failure {
            (self.fix_failure, self.in_order) = (fix_failure.cloned(), None);
        }
    }

    pub async fn findings(
        &mut self,
        machine: &Machine,
        salt: &MinionConfig,
        state: &State,
        Session { id, contact, client, .. }: &Session,
        pulse: &Pulse,
    ) -> Result<Findings> {
        let situation = Some((salt.sign_in.clone(), KeyFiles(salt).contents(MASTER)?, pulse.master_key));
        if situation == self.in_order {
            return Ok(Findings { should_install_master_key: false, faults: Vec::new() });
        }
        let readiness = readiness(machine, salt).await;
        let terms =
            sign_in::report_and_request_terms(client, id, Some(&self.faults), Some(readiness)).await?;
        let terms = terms.unwrap_or_else(|| Terms::assumed(pulse.master_key, contact));
        let check = SignInCheck { salt, state, contact, terms: &terms };
        let findings = check.findings().await?;
        let faults: Vec<_> = findings.faults.iter().chain(&self.fix_failure).cloned().collect();
        if faults != self.faults {
            self.faults = faults;
            sign_in::request_terms(client, id, Some(&self.faults)).await?;
        }
        // Other addresses are not taken for this master's, since its key may have been copied to another.
        if let Some(known) = check.known_master()
            && state.master.as_ref().is_none_or(|old| old.key != known.key)
        {
            let mut locked = machine.lock().await?;
            locked.state.master = locked.state.enrolment().map(|_| known);
            locked.save()?;
        }
        self.in_order =
            situation.filter(|_| findings.faults.is_empty() && !findings.should_install_master_key);
        Ok(findings)
    }
}

async fn readiness(machine: &Machine, salt: &MinionConfig) -> Readiness {
    if salt.sign_in.master_finger != MasterFinger::Unset {
        return Readiness::MasterFinger;
    }
    // With signed keys, Salt takes the new one by itself.
    if salt.sign_in.verifies_signature == Some(true) {
        return Readiness::Ready;
    }
    match restart::check_unattended(machine).await.and_then(|()| restart::check_possible(machine)) {
        Ok(()) => Readiness::Ready,
        Err(_) => Readiness::CannotRestart,
    }
}
