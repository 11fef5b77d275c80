//! Stopping what the server does by itself, and letting it go on.

use saltward_base::{Result, text};
use saltward_proto::{MinionId, PoolName};
use saltward_salt::Folder;

use crate::api::Changes;
use crate::commands::backup;
use crate::keys::lifecycle;
use crate::model::{Ending, Event, Reach, Urgency};
use crate::policy::silence;
use crate::registry::{Change, Context, Mark, Transaction};
use crate::views::pools;

pub fn pause(tx: &Transaction, out: &mut Changes) -> Result<()> {
    if tx.mark(Mark::Paused)?.is_some() {
        out.left(None, "saltward is paused already");
        return Ok(());
    }
    let message = "paused: nothing is retired, replaced or repaired automatically, and no key is rotated";
    tx.set_mark(Mark::Paused)?;
    out.did(None, message);
    tx.log(Event::Paused, None, None, message).map(drop)
}

/// Confirms that a vanished key was meant to go.
pub fn confirm_vanished(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    if !tx.findings().vanished.contains(id) {
        return Ok(());
    }
    tx.note(Change::ConfirmedGone(id.clone()));
    let Some(holder) = tx.holder(id)? else { return Ok(()) };
    out.did(Some(id), "its vanished key is taken as deleted, and is archived");
    // A damaged file that stayed would be taken for a new key.
    let end = if tx.seen(id)?.has(Folder::Accepted) { lifecycle::remove } else { lifecycle::end };
    lifecycle::owe_aes_rotation(tx, Urgency::Batched)?;
    end(tx, holder, Ending::Vanished, "its key vanished with many others, and an operator confirmed that")
}

/// Lifts a pause and every brake, or the brake of `only` one pool.
pub fn resume(
    tx: &Transaction,
    only: Option<&PoolName>,
    had_vanished: bool,
    out: &mut Changes,
) -> Result<()> {
    let mut brakes = pools::brakes(tx)?;
    brakes.retain(|pool, _| only.is_none_or(|only| only == pool));
    let mut lifted: Vec<_> = brakes
        .iter()
        .map(|(pool, fallen)| format!("the brake of pool {pool}, where {fallen} fell silent"))
        .collect();
    if !brakes.is_empty() {
        tx.set_mark(Mark::Resumed(only))?;
    }
    if only.is_none() && tx.mark(Mark::Paused)?.is_some() {
        lifted.push("the operator's pause".into());
        tx.clear_mark(Mark::Paused)?;
    }
    if only.is_none() && backup::trust(tx, out)? {
        lifted.push("the hold on what the backup knew".into());
    }
    lifted.extend(had_vanished.then(|| "the pause for vanished keys".into()));
    if lifted.is_empty() {
        out.left(
            None,
            only.map_or("nothing was paused".into(), |pool| format!("pool {pool} has no brake on")),
        );
        return Ok(());
    }
    let outlook = match only {
        Some(_) if tx.halt()?.is_some() => {
            "saltward is still paused, so no key goes until: saltward resume".into()
        }
        _ => outlook(tx, only)?,
    };
    let message = format!("resumed: lifted {}; {outlook}", lifted.join(", and "));
    out.did(None, &message);
    tx.log(Event::Resumed, None, None, message).map(drop)
}

/// How many keys their pools will retire.
fn outlook(cx: &Context, only: Option<&PoolName>) -> Result<String> {
    let inventories = cx.inventories()?;
    let findings = cx.findings();
    let mut now = Vec::new();
    let mut later = 0;
    cx.roster.each(&Reach::default(), |id, member| {
        let word = member.word_in(&inventories);
        let pool = cx.settings.pool(&member.pool);
        let is_silent = only.is_none_or(|only| *only == member.pool)
            && silence::may_become_due(&member.record, word, &pool, cx.now.listened)
            && !findings.vanished.contains(id);
        if is_silent && silence::due(&member.record, word, &pool, cx.listening()).is_some() {
            now.push(id.clone());
        } else if is_silent {
            later += 1;
        }
    });
    let first = match now.len() {
        0 => "no key will now be retired".into(),
        due => {
            let (keys, ids) = (text::count(due, "key"), text::first_few(&now));
            format!("{keys} will now be retired, unless a last ping is answered: {ids}")
        }
    };
    if later == 0 {
        return Ok(first);
    }
    Ok(format!("{first}; {} will be once retire-after has passed", text::count(later, "silent key")))
}
