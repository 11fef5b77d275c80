//! Changing which TPM is bound to an id.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use crate::model::{Event, TpmBinding, Way};
use crate::policy;
use crate::registry::Transaction;

/// Settles the binding of an id that has a new key, which came with the TPM `shown` or with none.
pub(super) fn follow_new_key(
    tx: &Transaction,
    id: &MinionId,
    way: Option<Way>,
    shown: Option<KeyId>,
    is_same_machine: bool,
) -> Result<()> {
    let bound = tx.tpm(id)?.map(|it| it.tpm);
    let tpm = policy::tpms::after_new_key(bound, shown, is_same_machine);
    // A machine that has just got in has used up the pool that its binding named.
    if tpm != bound || (tpm.is_some() && way.is_some()) {
        set(tx, id, tpm, None)?;
    }
    Ok(())
}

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
