//! Changing which TPM is bound to an id.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use crate::model::{Event, TpmBinding};
use crate::registry::Transaction;

/// Binds `tpm`, whose next key then joins `pool` or else the id's own. With `None`, it ends any binding.
/// Says whether that changed anything.
pub fn set(tx: &Transaction, id: &MinionId, tpm: Option<KeyId>, pool: Option<PoolName>) -> Result<bool> {
    let old = tx.tpm(id)?;
    let Some(tpm) = tpm else {
        let Some(old) = old else { return Ok(false) };
        tx.log(
            Event::TpmUnbound,
            Some(id),
            None,
            format!("the TPM {:.16}… no longer vouches for it", old.tpm),
        )?;
        return tx.drop_tpm(id).map(|()| true);
    };
    let displaced = old.as_ref().map(|old| format!(", and {:.16}… no longer vouches for it", old.tpm));
    let same = old.filter(|old| old.tpm == tpm);
    if same.is_none() {
        let message = format!("a new key from the TPM {tpm:.16}… needs no secret");
        tx.log(Event::TpmBound, Some(id), None, message + &displaced.unwrap_or_default())?;
    }
    let new = TpmBinding {
        minion: id.clone(),
        tpm,
        pool,
        bound_at: same.as_ref().map_or(tx.now.wall, |it| it.bound_at),
    };
    let is_news = same.as_ref() != Some(&new);
    if is_news { tx.save_tpm(&new).map(|()| true) } else { Ok(false) }
}
