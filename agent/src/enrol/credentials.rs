//! What goes with an enrolment in place of a secret: a platform's proof, and the TPM's.

use saltward_base::{Result, cli};
use saltward_proto::messages::{Enroll, ProvenEnroll};
use saltward_proto::{KeyId, proof};

use super::attempt::Attempt;
use crate::client::Client;
use crate::proof::ProofSource;
use crate::tpm;

impl Attempt<'_> {
    pub(super) async fn with_proofs(
        &self,
        enroll: Enroll,
        key: KeyId,
        client: &Client,
    ) -> Result<ProvenEnroll> {
        let mut request = ProvenEnroll { enroll, proof: None, tpm: None };
        // As with a stored token, a new key of an enrolled machine counts only on the old key's endorsement.
        let is_rotation = request.enroll.endorsement.is_some() && self.new_token.is_none();
        let Some(&pin) = self.contact.pins.first().filter(|_| !is_rotation) else { return Ok(request) };
        // A machine that has another way in does not depend on its platform or its TPM.
        let has_another_way = self.enrolled.is_some() || request.enroll.secret.is_some();
        if let Some(source) = self.proof_source() {
            let proof = source.fetch(&proof::audience(pin, Some(&self.id), key)).await;
            request.proof = optional_if(has_another_way, proof)?;
        }
        if let Some(path) = &self.machine.settings.tpm {
            let activation = tpm::prove(path, client, &self.id, pin, key).await;
            request.tpm = optional_if(has_another_way || request.proof.is_some(), activation)?.flatten();
        }
        Ok(request)
    }

    fn proof_source(&self) -> Option<ProofSource> {
        let stored = self.locked.state.proof.clone().filter(|_| self.new_token.is_none());
        self.new_proof.clone().or(self.machine.settings.proof()).or(stored)
    }
}

fn optional_if<T>(is_optional: bool, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if is_optional && failure.code != "unreachable" && failure.code != "wrong-pin" => {
            cli::warn(format_args!("going on without it: {failure}"));
            Ok(None)
        }
        result => result.map(Some),
    }
}
