//! Orders about an id's TPM.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use crate::api::Changes;
use crate::keys::tpms;
use crate::policy::access::Denial;
use crate::registry::Transaction;
use crate::views::access::check_may_join;
use crate::views::{origin, pools};

pub fn register(
    tx: &Transaction,
    id: &MinionId,
    tpm: KeyId,
    pool: Option<&PoolName>,
    out: &mut Changes,
) -> Result<()> {
    let joins = pool.cloned().or(tx.latest_incarnation(id)?.map(|last| last.pool)).unwrap_or_default();
    check_may_join(tx, &joins)?;
    if !tx.ids_with_tpm(id, tpm)?.iter().all(|other| tx.may_see(other)) {
        return Err(Denial::SharedTpm.into());
    }
    let effects = origin::effects_of_binding(tx, id, tpm)?;
    if tpms::bind(tx, id, tpm, pool.cloned(), None)? {
        out.did(Some(id), format!("bound the TPM {tpm:.16}…{effects}; its next key joins pool {joins}"));
    } else {
        out.left(Some(id), "that TPM is bound to it already");
    }
    pools::unconfigured(tx, &joins).into_iter().for_each(|note| out.left(None, note));
    Ok(())
}

/// Says whether there was a binding.
pub fn unbind(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<bool> {
    let was_bound = tpms::unbind(tx, id)?;
    if was_bound {
        out.did(Some(id), "ended the binding of its TPM");
    }
    Ok(was_bound)
}

pub fn forget(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    if !unbind(tx, id, out)? {
        out.left(Some(id), "no TPM is bound to it");
    }
    Ok(())
}
