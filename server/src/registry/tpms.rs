//! The TPMs that are bound to ids.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use super::engine::upsert;
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::TpmBinding;

impl Registry {
    pub fn tpms(&self) -> Result<Vec<TpmBinding>> {
        self.select("tpms ORDER BY minion", &[])
    }

    pub fn tpm(&self, id: &MinionId) -> Result<Option<TpmBinding>> {
        Ok(self.select("tpms WHERE minion = ?1", &[id])?.pop())
    }

    /// The ids whose binding rests on a token that has been revoked.
    pub fn ids_with_revoked_tpm(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT tpms.minion FROM tpms JOIN tokens ON tokens.id = token WHERE revoked = 1", &[])
    }

    /// The other ids that `tpm` is bound to.
    pub fn ids_with_tpm(&self, id: &MinionId, tpm: KeyId) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM tpms WHERE minion <> ?1 AND tpm = ?2 ORDER BY minion", &[id, &tpm])
    }

    /// Whether one of those has a key now, as when machines were cloned with their virtual TPM.
    pub fn is_shared_tpm(&self, id: &MinionId, tpm: KeyId) -> Result<bool> {
        let sql = "SELECT id FROM tpms JOIN incarnations ON incarnations.minion = tpms.minion \
            WHERE tpms.minion <> ?1 AND tpm = ?2 AND ending IS NULL LIMIT 1";
        Ok(self.value::<String>(sql, &[id, &tpm])?.is_some())
    }
}

impl Transaction<'_> {
    pub fn save_tpm(&self, binding: &TpmBinding) -> Result<()> {
        self.run(once!(upsert("tpms", "minion", TpmBinding::columns())), &[binding])
    }

    pub fn drop_tpm(&self, id: &MinionId) -> Result<()> {
        self.run("DELETE FROM tpms WHERE minion = ?1", &[id])
    }
}
