//! Orders that take a key out, or keep it out.

use std::collections::BTreeSet;

use saltward_base::{Kind, Result};
use saltward_proto::{IdGlob, KeyId, MinionId};
use saltward_salt::{Folder, KeyText};

use super::target::{UNACCEPTED, applicants, known_keys, named_key, not_found, pick, unfinished};
use super::tpm;
use crate::api::{Changes, Target};
use crate::keys::{bans, lifecycle};
use crate::model::{Ending, Event, File, Rule, Work};
use crate::policy::access::Denial;
use crate::policy::orders;
use crate::registry::{Change, Context, Transaction};
use crate::views::evidence;
use crate::views::log::BANNED_UNDER;

pub fn decline(tx: &Transaction, target: &Target, out: &mut Changes) -> Result<()> {
    let (id, holder) = (&target.id, tx.holder(&target.id)?);
    let keys = orders::choices(applicants(tx, id)?, holder.as_ref().map(|it| &it.key), false);
    let Some(key) = pick(tx, target, keys)? else {
        let rules = tx.rules(id)?;
        let known = known_keys(tx, target)?;
        let declined = known.iter().find(|key| rules.contains(&Rule::Decline(key.id())));
        let declined = declined.ok_or_else(|| not_found(target, "held, pending or denied key"))?;
        out.left(Some(id), format!("{} is declined already", tx.short(declined)));
        return Ok(());
    };
    decline_key(tx, id, &key, out)
}

/// Every key that wants `id`.
pub fn decline_all(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    if !tx.disagreeing(id)?.is_empty() {
        out.left(Some(id), format!("the masters disagree about it; see: {}", id.command("show", "")));
        return Ok(());
    }
    let mut keys = orders::choices(applicants(tx, id)?, tx.holder(id)?.map(|it| it.key).as_ref(), false);
    keys.sort_by_key(KeyText::id);
    keys.dedup_by_key(|key| key.id());
    keys.iter().try_for_each(|key| decline_key(tx, id, key, out))
}

fn decline_key(tx: &Transaction, id: &MinionId, key: &KeyText, out: &mut Changes) -> Result<()> {
    out.did(Some(id), format!("declined {}{}", tx.short(key), evidence::of_applicant(tx, id, key)?));
    if let Some(holder) =
        tx.holder(id)?.filter(|_| tx.findings().file(id) == File::Overwritten(Some(key.id())))
    {
        tx.check_may_write().and_then(|()| lifecycle::repair(tx, &holder, None))?;
    }
    tx.set_rule(id, Rule::Decline(key.id()), true)?;
    tx.log(Event::Declined, Some(id), Some(key), "an operator declined it")?;
    turn_away(tx, id, Some(key.id())).map(drop)
}

/// The ids that match, and have something that `retire` removes.
pub fn retirable(cx: &Context, glob: &IdGlob) -> Result<BTreeSet<MinionId>> {
    let mut ids: BTreeSet<_> = cx.waiting_ids()?.into_iter().chain(unfinished(cx, false)?).collect();
    ids.extend(cx.roster.ids());
    ids.extend(cx.tpms()?.into_iter().map(|binding| binding.minion));
    ids.retain(|id| glob.matches(id));
    Ok(ids)
}

pub fn retire_unless_protected(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    if tx.is_protected(id)? {
        out.left(Some(id), format!("it is protected; to retire it, run: {}", id.command("retire", "")));
        return Ok(());
    }
    match retire(tx, &Target { id: id.clone(), fingerprint: None }, out) {
        Err(gone) if gone.code == "not-found" => Ok(()),
        result => result,
    }
}

/// Without a fingerprint, everything of the id goes but a rejected key, which is a decision of its own.
pub fn retire(tx: &Transaction, target: &Target, out: &mut Changes) -> Result<()> {
    let id = &target.id;
    let was_bound = target.fingerprint.is_none() && tpm::unbind(tx, id, out)?;
    let any_key = Target { id: id.clone(), fingerprint: None };
    if known_keys(tx, &any_key)?.is_empty() && tx.seen(id)?.is_empty() && tx.unaccepted_files(id)?.is_empty()
    {
        return if was_bound { Ok(()) } else { Err(not_found(target, "key")) };
    }
    let key = named_key(tx, target)?.map(|key| key.id());
    if let Some(it) = key.map_or_else(|| tx.latest_incarnation(id), |key| tx.incarnation(id, key))? {
        let done = format!("retired {}; {}", tx.short(&it.key), evidence::last_seen(tx, &it.life));
        let done = evidence::with_machine(tx, &done, &it.life, &it.machine);
        if lifecycle::end_for_good(tx, it, Ending::Retired, "an operator retired it")? {
            out.did(Some(id), done);
        }
    }
    let files = tx.unaccepted_files(id)?.into_iter().filter(|file| orders::concerns(key, file.key.as_ref()));
    let (rejected, waiting): (Vec<_>, Vec<_>) = files.partition(|file| file.folder == Folder::Rejected);
    if turn_away(tx, id, key)? {
        let ages = waiting.iter().map(|file| format!("; a key {}", evidence::of_file(tx.now, file)));
        out.did(Some(id), format!("cleared what was held, pending or denied{}", String::from_iter(ages)));
    }
    if !rejected.is_empty() {
        let remove = tx.key_store.command_to_remove(Folder::Rejected, id);
        out.left(
            Some(id),
            format!("its rejected key stays, and keeps the id out; to lift that, run: {remove}"),
        );
    } else if out.changed.is_empty() {
        out.left(Some(id), "it is retired already");
    }
    Ok(())
}

/// With a fingerprint only that key is banned. Without, the id is, and the key that it has.
/// Returns the other ids that have that key.
pub fn ban(tx: &Transaction, target: &Target, out: &mut Changes) -> Result<Vec<MinionId>> {
    tx.check_may_write()?;
    let (id, named) = (&target.id, named_key(tx, target)?);
    let key = named.clone().or(tx.latest_incarnation(id)?.map(|latest| latest.key));
    // A glob would ban nobody, and its file would be a danger to whoever removes it with salt-key.
    if key.is_none() && tx.seen(id)?.is_empty() {
        id.check_new()?;
    }
    if let Some(key) = &key
        && !tx.access.reach.is_whole()
        && !tx.sharing_ids(id, key.id())?.iter().all(|other| tx.may_see(other))
    {
        return Err(Denial::SharedKey.into());
    }
    // Anyone can show the master another minion's public key, under any id.
    if let Some(key) = &named
        && tx.incarnation(id, key.id())?.is_none()
        && let Some(owner) = tx.sharing_ids(id, key.id())?.first()
    {
        let (decline, ban) = (tx.command_for("decline", id, key), owner.command("ban", ""));
        return Err(Kind::Refused
            .because("shared-key", format_args!("this is the key of {owner}, which would be removed"))
            .next(format_args!("To keep it from {id} alone, run: {decline}. If it is stolen, run: {ban}")));
    }
    let mut is_news = named.is_none() && tx.set_rule(id, Rule::BanId, true)?;
    is_news |= named.is_none() && tpm::unbind(tx, id, out)?;
    turn_away(tx, id, named.as_ref().map(KeyText::id))?;

    let what = named.as_ref().map_or_else(|| "the id".to_owned(), |key| format!("the key {}", tx.short(key)));
    let (mut is_logged, mut others) = (false, Vec::new());
    if let Some(key) = key.as_ref().map(KeyText::id) {
        is_news |= tx.set_rule(id, Rule::BanKey(key), true)?;
        if let Some(own) = tx.incarnation(id, key)? {
            let why = format!("an operator banned {what} of {id}");
            is_logged = lifecycle::end_for_good(tx, own, Ending::Banned, &why)?;
        }
        others = tx.sharing_ids(id, key)?;
        others.iter().for_each(|other| tx.note(Change::SharesBannedKey(other.clone())));
        for other in unfinished(tx, false)?.into_iter().filter(|other| other != id && tx.may_see(other)) {
            others.extend(tx.incarnation(&other, key)?.map(|_| other));
        }
    }
    if named.is_none() || !awaits_return(tx, id)? {
        bans::set_file(tx, id, true)?;
    }
    if !is_news && !is_logged {
        out.left(Some(id), format!("{what} is banned already"));
        return Ok(others);
    }
    out.did(Some(id), format!("banned {what}"));
    if !is_logged {
        tx.log(Event::Banned, Some(id), key.as_ref(), format!("an operator banned {what}"))?;
    }
    Ok(others)
}

/// Whether the id's last key has the right to come back, which a ban of another key must not stop.
fn awaits_return(cx: &Context, id: &MinionId) -> Result<bool> {
    let latest = cx.latest_incarnation(id)?;
    Ok(latest.and_then(|latest| latest.end).is_some_and(|end| end.how.is_for_silence()))
}

/// For an id that shares its key with the `banned` one.
pub fn remove_if_banned(tx: &Transaction, id: &MinionId, banned: &MinionId, out: &mut Changes) -> Result<()> {
    let Some(latest) = tx.latest_incarnation(id)? else { return Ok(()) };
    if tx.is_banned(id, &latest.key)? {
        let why = format!("{BANNED_UNDER}{banned}");
        lifecycle::end_for_good(tx, latest, Ending::Banned, &why)?;
        bans::set_file(tx, id, true)?;
        out.did(Some(id), format!("removed, since it shares the key of {banned}"));
    }
    Ok(())
}

/// Lifts bans and declines. The key stays out until it is approved or restored.
pub fn unban(tx: &Transaction, target: &Target, out: &mut Changes) -> Result<()> {
    let (id, key) = (&target.id, named_key(tx, target)?);
    let mut lifted = tx.rules(id)?;
    lifted.retain(|&rule| orders::is_lifted(rule, key.as_ref().map(KeyText::id)));
    // A file can be there with no rule: for a key that was banned under another id, or after a backup was restored.
    let has_stray_file = key.is_none() && bans::has_file(tx, id)?;
    if lifted.is_empty() && !has_stray_file {
        out.left(Some(id), "it is not banned");
        return Ok(());
    }
    let is_only_declined = !has_stray_file && lifted.iter().all(|rule| matches!(rule, Rule::Decline(_)));
    lifted.into_iter().try_for_each(|rule| tx.set_rule(id, rule, false).map(drop))?;
    let is_still_banned = tx.rules(id)?.iter().any(|rule| matches!(rule, Rule::BanId | Rule::BanKey(_)));
    if !is_only_declined && !is_still_banned {
        tx.check_may_write()?;
        bans::set_file(tx, id, false)?;
    }
    let message = if is_only_declined {
        "no longer declined; its key can be approved when it asks again".into()
    } else if tx.latest_incarnation(id)?.is_none_or(|latest| latest.end.is_none()) {
        "unbanned".into()
    } else {
        format!("unbanned; to bring its key back too, run: {}", id.command("restore", ""))
    };
    out.did(Some(id), message);
    let lifted = if is_only_declined { "decline" } else { "ban" };
    tx.log(Event::Unbanned, Some(id), key.as_ref(), format!("an operator lifted the {lifted}")).map(drop)
}

/// Clears the holds, and the files that the registry does not accept, of one key or of all.
/// Says whether there were any.
fn turn_away(tx: &Transaction, id: &MinionId, only: Option<KeyId>) -> Result<bool> {
    let mut found = false;
    for hold in tx.holds(id)?.iter().filter(|hold| orders::concerns(only, Some(&hold.key))) {
        tx.archive(id, &hold.key)?;
        found |= tx.drop_hold(id, hold.key.id())?;
    }
    for store in tx.all_stores() {
        let files = tx.seen_in(store, id)?;
        for folder in
            UNACCEPTED.into_iter().filter(|&it| files.has(it) && orders::concerns(only, files.key(it)))
        {
            tx.check_may_write()?;
            tx.owe_to(store, id, Work::clear(folder))?;
            found = true;
        }
    }
    Ok(lifecycle::choose_holder(tx, id, only)? || found)
}
