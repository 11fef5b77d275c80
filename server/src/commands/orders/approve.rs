//! Orders that let a key in.

use saltward_base::{Failure, Kind, Result};
use saltward_proto::{MinionId, TokenKind};
use saltward_salt::{Folder, KeyText, PlainKey};

use super::target::{applicants, kept_keys, names, not_found, pick};
use crate::api::{Changes, Target};
use crate::commands::read_back;
use crate::keys::lifecycle::{self, Newcomer};
use crate::model::{Event, File, Incarnation, Rule, Way, Work};
use crate::policy::enrolment::{Bar, Refusal};
use crate::policy::orders::{self, Candidate, Skip};
use crate::policy::sharing;
use crate::registry::{Change, Context, Transaction};
use crate::views::{evidence, origin, problems, wording};

pub fn one(tx: &Transaction, target: &Target, out: &mut Changes) -> Result<()> {
    let (id, holder) = (&target.id, tx.holder(&target.id)?);
    let is_other = |key: &KeyText| holder.as_ref().is_none_or(|holder| holder.key.id() != key.id());
    let is_contested = tx.disagreeing_keys(id)?.iter().any(|(_, key)| key.is_some());
    let holder_key = holder.as_ref().map(|it| &it.key);
    let (declined, undecided) = split_off_declined(tx, id, applicants(tx, id)?)?;
    let keys = orders::choices(undecided, holder_key, is_contested);
    if !keys.iter().any(|key| names(tx, target, key))
        && let Some(key) = declined.iter().find(|key| names(tx, target, key))
    {
        return Err(wording::refusal(tx, Refusal::Barred(Bar::Declined), id, key)?);
    }
    if let Some(key) = pick(tx, target, keys)?.filter(is_other) {
        return approve_key(tx, id, &key, out);
    }
    let Some(holder) = holder else { return Err(nothing_to_approve(tx, target, false)?) };
    // Each form of a key has a fingerprint of its own.
    match problems::denied_form_of(tx, &holder)?.filter(|key| names(tx, target, key)) {
        Some(key) => approve_form(tx, holder, key, out),
        None if names(tx, target, &holder.key) => {
            read_back::check_would_sign_in(tx, id, &holder.key)?;
            if tx.findings().file(id) == File::Intact {
                read_back::check_signs_in(tx, id)?;
            }
            confirm_holder(tx, holder, out)
        }
        None => Err(nothing_to_approve(tx, target, true)?),
    }
}

/// The declined `keys`, and the others.
fn split_off_declined(
    cx: &Context,
    id: &MinionId,
    keys: Vec<KeyText>,
) -> Result<(Vec<KeyText>, Vec<KeyText>)> {
    let rules = cx.rules(id)?;
    Ok(keys.into_iter().partition(|key| rules.contains(&Rule::Decline(key.id()))))
}

fn nothing_to_approve(cx: &Context, target: &Target, is_taken: bool) -> Result<Failure> {
    let (id, missing) = (&target.id, not_found(target, "held, pending or denied key"));
    let Some(key) = kept_keys(cx, target)?.into_iter().next() else { return Ok(missing) };
    if let Some(bar) = cx.bar(id, key.id())? {
        return wording::refusal(cx, Refusal::Barred(bar), id, &key);
    }
    let replace = if is_taken { " --replace" } else { "" };
    let restore = id.command("restore", &format!("--fingerprint {}{replace}", cx.short(&key)));
    Ok(missing.next(format_args!("{} is archived. To put it back, run: {restore}", cx.short(&key))))
}

pub fn if_free(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    let (applicants, run) = (applicants(tx, id)?, |verb| id.command(verb, ""));
    let why_not = match orders::skip_in_bulk(&candidate(tx, id, &applicants)?) {
        _ if applicants.is_empty() => return Ok(()),
        Some(Skip::Vanished) => format!("its key has vanished; to put it back, run: {}", run("restore")),
        Some(Skip::Taken) => format!("it has an accepted key; to replace that, run: {}", run("approve")),
        Some(Skip::KeyEnded(how)) => {
            format!("its key {}; to undo that, run: {}", how.phrase(), run("approve"))
        }
        None => match one(tx, &Target { id: id.clone(), fingerprint: None }, out) {
            Err(failure) if failure.kind != Kind::Failed || failure.code == "not-found" => {
                failure.to_string()
            }
            result => return result,
        },
    };
    out.left(Some(id), why_not);
    Ok(())
}

pub fn if_only_missing(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    let candidate = candidate(tx, id, &applicants(tx, id)?)?;
    let key = tx.disagreeing_keys(id)?.into_iter().find_map(|(_, key)| key);
    match (orders::needs_no_choice(&candidate), tx.holder(id)?, key) {
        _ if candidate.disagreeing.is_empty() => {}
        (true, Some(holder), _) => confirm_holder(tx, holder, out)?,
        (true, _, Some(key)) => skip_if_refused(approve_key(tx, id, &key, out), id, out)?,
        _ => out.left(Some(id), format!("that needs a choice; see: {}", id.command("show", ""))),
    }
    Ok(())
}

/// In an order for many ids, one refusal stops no other.
pub fn skip_if_refused(result: Result<()>, id: &MinionId, out: &mut Changes) -> Result<()> {
    match result {
        Err(failure) if failure.kind == Kind::Refused => out.left(Some(id), failure.to_string()),
        result => result?,
    }
    Ok(())
}

fn candidate(cx: &Context, id: &MinionId, applicants: &[KeyText]) -> Result<Candidate> {
    let mut endings = Vec::new();
    for key in applicants {
        endings.extend(cx.incarnation(id, key.id())?.and_then(|old| old.end).map(|end| end.how));
    }
    Ok(Candidate {
        file: cx.findings().file(id),
        has_holder: cx.stored_holder(id)?.is_some(),
        disagreeing: cx.disagreeing_keys(id)?.iter().map(|(_, key)| key.as_ref().map(KeyText::id)).collect(),
        applicant_ended: endings.into_iter().find(|how| !how.is_for_silence()),
    })
}

fn approve_key(tx: &Transaction, id: &MinionId, key: &KeyText, out: &mut Changes) -> Result<()> {
    check_admissible(tx, id, key)?;
    let key = &PlainKey::of(key).ok_or_else(|| wording::malformed_key(tx, id, key))?;
    let owners = tx.sharing_ids(id, key.id())?;
    let is_pending = tx.seen(id)?.key(Folder::Pending).map(KeyText::id) == Some(key.id());
    let may_share = sharing::may_approve(id, &problems::machines_behind(tx, &owners), is_pending);
    if let Some(owner) = owners.first().filter(|_| !may_share) {
        let (cause, retire) = (
            format!("this key is accepted already, as {}", wording::other_id(tx, owner)),
            tx.command_for("retire", id, key),
        );
        return Err(Kind::Refused.because("shared-key", cause).next(format_args!(
            "If it is a stray, run: {retire}. If two minions are meant to share it, accept it with salt-key."
        )));
    }
    read_back::check_would_sign_in(tx, id, key)?;
    let (hold, latest) = (tx.hold(id, key.id())?, tx.latest_incarnation(id)?);
    let token = tx.token(hold.as_ref().and_then(|hold| hold.token.as_deref()))?;
    let token = token.filter(|token| !token.revoked);
    token.iter().try_for_each(|token| tx.spend_token(&token.id))?;
    let (event, replaces) = match latest.as_ref().filter(|latest| latest.end.is_none()) {
        Some(old) => (Event::Replaced, format!(", which replaces {}", tx.short(&old.key))),
        None => (Event::Accepted, String::new()),
    };
    let past = tx.past(id, key.id())?.map(|(past, _)| past.end.how.phrase());
    let past = past.map(|how| format!("; it has had the id before, and {how}")).unwrap_or_default();
    let asked = evidence::of_applicant(tx, id, key)?;
    let shown = hold.as_ref().map(|hold| hold.shown.clone()).unwrap_or_default();
    let binds = match shown.tpm {
        Some(tpm) => format!("; this binds its TPM, {tpm:.16}…{}", origin::effects_of_binding(tx, id, tpm)?),
        None => String::new(),
    };
    out.did(Some(id), format!("approved {}{replaces}{asked}{past}{binds}", tx.short(key)));
    // A rebuild keeps the id's pool, unless what came with the key names another.
    let named = token.as_ref().filter(|token| token.kind == TokenKind::Grant || !token.pool.is_default());
    let pool = named.map(|token| token.pool.clone());
    let registered = tx.tpm(id)?.filter(|it| Some(it.tpm) == shown.tpm).and_then(|it| it.pool);
    let pool = pool
        .or(registered)
        .or(shown.proof.map(|proof| proof.pool).filter(|pool| !pool.is_default()))
        .or(latest.map(|latest| latest.pool))
        .unwrap_or_default();
    let mut newcomer = Newcomer::new(id, key, pool, Some(Way::Approval));
    newcomer.token = token.map(|token| token.id);
    newcomer.managed = hold.is_some_and(|hold| hold.source.is_some());
    lifecycle::admit(tx, newcomer, event, &format!("an operator approved it{past}"))
}

/// The machine is the same, so nothing of it ends.
fn approve_form(tx: &Transaction, mut holder: Incarnation, form: PlainKey, out: &mut Changes) -> Result<()> {
    holder.key = form.into();
    let (id, key) = (&holder.minion, tx.short(&holder.key));
    tx.check_may_write()?;
    read_back::check_would_sign_in(tx, id, &holder.key)?;
    out.did(Some(id), format!("approved {key}, the form in which its minion sends its key"));
    tx.log_for(&holder, Event::Repaired, "an operator approved this form of its key")?;
    tx.save_incarnation(&holder)?;
    tx.note(Change::FilesChanged(id.clone(), Work::ACCEPT));
    tx.owe(id, Work::ACCEPT)
}

/// An operator names the key that has the id already, which settles any doubt about it.
pub fn confirm_holder(tx: &Transaction, holder: Incarnation, out: &mut Changes) -> Result<()> {
    let (id, key) = (&holder.minion.clone(), tx.short(&holder.key));
    let masters_disagreed = lifecycle::choose_holder(tx, id, None)?;
    if tx.findings().file(id) != File::Intact {
        prepare_to_restore(tx)?;
        out.did(Some(id), format!("put {key} back"));
        lifecycle::repair(tx, &holder, tx.findings().overwriting_key(id))?;
    } else if masters_disagreed {
        out.did(Some(id), format!("chose {key} for every master"));
        tx.log_for(&holder, Event::Accepted, "an operator chose it for every master")?;
    } else if holder.unexplained {
        out.did(Some(id), format!("confirmed {key}"));
        tx.log_for(&holder, Event::Accepted, "an operator confirmed it")?;
        tx.note(Change::Confirmed(id.clone()));
        tx.save_incarnation(&Incarnation { unexplained: false, ..holder })?;
    } else {
        out.left(Some(id), format!("{key} is accepted already"));
    }
    Ok(())
}

pub fn check_admissible(tx: &Transaction, id: &MinionId, key: &KeyText) -> Result<()> {
    match tx.bar(id, key.id())? {
        Some(bar) => Err(wording::refusal(tx, Refusal::Barred(bar), id, key)?),
        None => tx.check_may_write(),
    }
}

pub fn prepare_to_restore(tx: &Transaction) -> Result<()> {
    if !tx.dry_run && !tx.is_rehearsal {
        tx.key_store.recreate()?;
    }
    tx.check_may_write()
}
