//! A registry that comes from a backup cannot know what was revoked or removed since. It lets nobody in on what it
//! knew until an operator resumes.

use jiff::Timestamp;
use saltward_base::{Kind, Result};

use crate::api::{Changes, Note};
use crate::model::TokenState;
use crate::policy::tokens;
use crate::registry::{Context, Mark, Transaction};
use crate::views;

/// Refuses a credential that only the backup knows of. `None` is someone on the master.
pub fn check_credential(cx: &Context, token_id: Option<&str>) -> Result<()> {
    match cx.token(token_id)? {
        Some(token) if cx.is_from_backup(token.made)? => {
            let cause =
                "the registry is a backup, which cannot know whether this credential has been revoked";
            Err(Kind::Held.because("from-backup", cause).next("Run on the master: saltward resume"))
        }
        _ => Ok(()),
    }
}

/// Puts what the backup knew in force again, and lists it. Says whether the registry was such a backup.
pub fn trust(tx: &Transaction, out: &mut Changes) -> Result<bool> {
    let Some(end) = tx.end_of_backup()? else { return Ok(false) };
    let listed_before = out.changed.len();
    for token in tx.tokens()?.iter().filter(|token| token.made <= end) {
        if tokens::state(token, tx.now) == TokenState::Valid {
            let message = format!("in force again: {}", views::tokens::describe(token));
            out.did(token.minion.as_ref(), message);
        }
    }
    for binding in tx.tpms()?.iter().filter(|binding| binding.bound <= end) {
        out.did(
            Some(&binding.minion),
            format!("in force again: the binding of its TPM, {:.16}…", binding.tpm),
        );
    }
    tx.clear_mark(Mark::EndOfBackup)?;
    for old in tx.departed_since(Timestamp::MIN)? {
        if tx
            .past(&old.minion, old.key.id())?
            .is_some_and(|(past, _)| past.end.seq <= end && past.may_return())
        {
            let message =
                format!("in force again: its key {} comes back when it signs in", tx.short(&old.key));
            out.did(Some(&old.minion), message);
        }
    }
    if out.changed.len() > listed_before {
        let message =
            "this trusts a backup; revoke, retire or ban again whatever was since it was made".into();
        out.warnings.push(Note { id: None, message });
    }
    Ok(true)
}
