//! The running agent's look at whether the minion can sign in. It is taken again only when something has changed.

use saltward_base::{Failure, Result};
use saltward_proto::KeyId;
use saltward_proto::messages::{Pulse, Terms};
use saltward_salt::{MinionConfig, SignInOptions};

use crate::key_files::{KeyFiles, MASTER};
use crate::machine::Machine;
use crate::session::Session;
use crate::sign_in::{self, Examination, Findings};
use crate::state::State;

#[derive(Default)]
pub struct Review {
    /// The options, the cached master key and the master's own, when they were last found in order.
    in_order: Option<(SignInOptions, Option<String>, Option<KeyId>)>,
    /// What the server was last told, for `saltward show`.
    faults: Vec<Failure>,
    /// Why the agent could not mend the minion's files.
    trouble: Option<Failure>,
}

impl Review {
    pub fn note_trouble(&mut self, trouble: Option<&Failure>) {
        if self.trouble.as_ref() != trouble {
            (self.trouble, self.in_order) = (trouble.cloned(), None);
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
        let terms = sign_in::exchange(client, id, Some(&self.faults)).await?;
        let terms = terms.unwrap_or_else(|| Terms::assumed(pulse.master_key, contact));
        let examination = Examination { salt, state, contact, terms: &terms };
        let findings = examination.findings().await?;
        let faults: Vec<_> = findings.faults.iter().chain(&self.trouble).cloned().collect();
        if faults != self.faults {
            self.faults = faults;
            sign_in::exchange(client, id, Some(&self.faults)).await?;
        }
        // Other addresses are not taken for this master's, since its key may have been copied to another.
        if let Some(known) = examination.known_master()
            && state.master.as_ref().is_none_or(|old| old.key != known.key)
        {
            let mut locked = machine.lock().await?;
            locked.state.master = locked.state.membership().map(|_| known);
            locked.save()?;
        }
        self.in_order =
            situation.filter(|_| findings.faults.is_empty() && !findings.should_install_master_key);
        Ok(findings)
    }
}
