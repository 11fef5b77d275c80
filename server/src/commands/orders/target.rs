//! Finding the ids and the key that an order means.

use std::collections::BTreeSet;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use crate::api::{Selection, Target};
use crate::registry::Context;

/// The folders of keys that have asked and were not let in.
pub const UNACCEPTED: [Folder; 2] = [Folder::Pending, Folder::Denied];

pub fn names(cx: &Context, target: &Target, key: &KeyText) -> bool {
    target.fingerprint.as_ref().is_none_or(|prefix| prefix.matches(key, cx.salt.hash_type))
}

/// The one of `keys` that `target` names. Several are an error: an operator's choice is never guessed.
pub fn pick(cx: &Context, target: &Target, keys: Vec<KeyText>) -> Result<Option<KeyText>> {
    let mut named: Vec<KeyText> = Vec::new();
    for key in keys.into_iter().filter(|key| names(cx, target, key)) {
        named.extend(named.iter().all(|earlier| earlier.id() != key.id()).then_some(key));
    }
    if named.len() <= 1 {
        return Ok(named.pop());
    }
    let keys: Vec<_> = named.iter().map(|key| cx.short(key)).collect();
    let cause = format!("{} has {}: {}", target.id, text::count(keys.len(), "such key"), keys.join(", "));
    Err(Kind::Usage.because("ambiguous", cause).next("Choose one with --fingerprint."))
}

/// The known key that the target's fingerprint names, which must exist, or `None` if it has no fingerprint.
pub fn named_key(cx: &Context, target: &Target) -> Result<Option<KeyText>> {
    let find = || pick(cx, target, known_keys(cx, target)?)?.ok_or_else(|| not_found(target, "key"));
    target.fingerprint.is_some().then(find).transpose()
}

/// Keys that the target names, of all that its id has, had or asked for.
pub fn known_keys(cx: &Context, target: &Target) -> Result<Vec<KeyText>> {
    let mut keys = kept_keys(cx, target)?;
    keys.extend(applicants(cx, &target.id)?.into_iter().filter(|key| names(cx, target, key)));
    Ok(keys)
}

/// Keys that the target names, of those that have had its id or are archived under it.
pub fn kept_keys(cx: &Context, target: &Target) -> Result<Vec<KeyText>> {
    let history = cx.search_history(&target.id, |old| names(cx, target, &old.key))?;
    let archived = cx.archived(&target.id, |key| names(cx, target, key))?;
    Ok(history.into_iter().map(|old| old.key).chain(archived).collect())
}

/// The keys that want `id`: held, pending or denied anywhere, written over its holder's, or one master's alone.
pub fn applicants(cx: &Context, id: &MinionId) -> Result<Vec<KeyText>> {
    let mut keys: Vec<_> = cx.holds(id)?.into_iter().map(|hold| hold.key).collect();
    for store in cx.all_stores() {
        let files = cx.seen_in(store, id)?;
        keys.extend(UNACCEPTED.into_iter().filter_map(|folder| files.key(folder)).cloned());
    }
    keys.extend(cx.disagreeing_keys(id)?.into_iter().filter_map(|(_, key)| key));
    keys.extend(cx.findings().overwriting_key(id));
    Ok(keys)
}

/// The ids whose keys an earlier command could not write, or could not remove. Giving it again must say so.
pub fn unfinished(cx: &Context, has_holder: bool) -> Result<Vec<MinionId>> {
    let owed = cx.ids_with_work()?.into_iter();
    Ok(owed.filter(|id| cx.roster.members().contains_key(id) == has_holder).collect())
}

/// Protection belongs to the id, so it outlives a key, and `or_protected` finds it with none there.
pub fn selected(cx: &Context, selection: &Selection, or_protected: bool) -> Result<BTreeSet<MinionId>> {
    let covers = |id: &&MinionId| selection.covers(id) && cx.may_see(id);
    let protected = if or_protected { cx.protected_ids()? } else { Vec::new() };
    let ids: BTreeSet<_> = cx.roster.ids().iter().chain(&protected).filter(covers).cloned().collect();
    let cause = match selection {
        _ if !ids.is_empty() => return Ok(ids),
        Selection::Id(id) => format!("{id} has no accepted key"),
        Selection::Match(glob) => format!("no accepted id matches {glob}"),
    };
    Err(Kind::Failed.because("not-found", cause).next("See what there is with: saltward list"))
}

pub fn not_found(Target { id, fingerprint }: &Target, what: &str) -> Failure {
    let with =
        fingerprint.as_ref().map(|prefix| format!(" with the fingerprint {prefix}")).unwrap_or_default();
    let next = format!("See what it has with: {}", id.command("show", ""));
    Kind::Failed.because("not-found", format_args!("{id} has no {what}{with}")).next(next)
}
