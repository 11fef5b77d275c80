//! Keys by state, and those that have published SSH keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::{Folder, KeyText};

use crate::api::{Flag, KeyRow, List, SshMember, State};
use crate::model::{File, Hold, Incarnation, Rule};
use crate::registry::Context;
use crate::roster::Member;
use crate::ssh;

pub fn keys(cx: &Context, filter: &List) -> Result<Vec<KeyRow>> {
    let (shared, findings) = (shared_keys(cx), cx.findings());
    let is_unseen =
        |it: &Member| filter.unseen_for.is_none_or(|span| it.record.life.silence(cx.now.listened) >= span.0);
    let matches = |id: &MinionId| filter.glob.as_ref().is_none_or(|glob| glob.matches(id));
    let row =
        |(id, it): (_, &Member)| holder_row(cx, id, it, findings.file(id), shared.contains_key(&it.key));
    let mut rows: Vec<_> =
        cx.roster.members().iter().filter(|(id, it)| matches(id) && is_unseen(it)).map(row).collect();
    if filter.unseen_for.is_none() {
        rows.extend(unaccepted_rows(cx)?);
    }
    if filter.state == Some(State::Retired) {
        rows.extend(cx.departed_since(Timestamp::MIN)?.iter().map(|old| past_row(cx, old, State::Retired)));
    }
    rows.retain(|row| matches(&row.id) && filter.state.is_none_or(|state| state == row.state));
    rows.retain(|row| filter.pool.is_none() || filter.pool == row.pool);
    rows.sort_by(|a, b| (&a.id, a.state).cmp(&(&b.id, b.state)));
    Ok(rows)
}

pub(super) fn counts(cx: &Context) -> Result<BTreeMap<State, usize>> {
    let listed = State::ALL.into_iter().filter(|&state| state != State::Retired);
    let mut counts: BTreeMap<_, _> = listed.map(|state| (state, 0)).collect();
    let mut count = |state| *counts.entry(state).or_default() += 1;
    cx.roster.members().values().for_each(|member| count(state_of(cx, member)));
    unaccepted_rows(cx)?.iter().for_each(|row| count(row.state));
    Ok(counts)
}

/// Every machine that has published, whether or not its pool shares.
pub fn ssh_members(cx: &Context, only: Option<PoolName>) -> Result<Vec<SshMember>> {
    let mut members = Vec::new();
    for id in cx.publishers()? {
        let holder = cx
            .stored_holder(&id)?
            .filter(|it| it.managed && only.as_ref().is_none_or(|pool| *pool == it.pool));
        let Some(holder) = holder else { continue };
        let shared = cx.settings.pool(&holder.pool).share_ssh_keys;
        let (member, pool) = (ssh::member(cx, &holder)?, holder.pool);
        members.extend(member.map(|member| SshMember { pool, shared, member }));
    }
    members.sort_by(|a, b| a.pool.cmp(&b.pool));
    Ok(members)
}

/// The keys that are accepted for several ids.
pub(super) fn shared_keys(cx: &Context) -> BTreeMap<KeyId, BTreeSet<MinionId>> {
    let members = cx.roster.members();
    let mut first = HashMap::with_capacity(members.len());
    let mut shared: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (id, member) in members.iter() {
        if let Some(other) = first.insert(member.key, id) {
            shared.entry(member.key).or_default().extend([id.clone(), other.clone()]);
        }
    }
    shared
}

pub(super) fn state_of(cx: &Context, member: &Member) -> State {
    match &member.record {
        record if !record.managed => State::Unmanaged,
        record if record.life.is_beating(cx.now.listened) => State::Alive,
        _ => State::Silent,
    }
}

pub(super) fn holder_row(cx: &Context, id: &MinionId, member: &Member, file: File, shared: bool) -> KeyRow {
    let life = &member.record.life;
    let flags = [
        (Flag::Clone, life.is_clone(cx.now.listened)),
        (Flag::SharedKey, shared),
        (Flag::Overwritten, member.unexplained || matches!(file, File::Overwritten(_))),
        (Flag::Protected, member.record.protected),
        (Flag::AgentSilent, life.outlives_its_agent(cx.now.listened)),
        (Flag::Vanished, file == File::Vanished),
    ];
    let flags = flags.into_iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).collect();
    let (fingerprint, pool) = (Some(member.fingerprint.clone()), Some(member.pool.clone()));
    let (id, state) = (id.clone(), state_of(cx, member));
    KeyRow { id, state, fingerprint, pool, last_seen: life.last_seen, flags }
}

pub(super) fn past_row(cx: &Context, old: &Incarnation, state: State) -> KeyRow {
    let (pool, last_seen) = (Some(old.pool.clone()), old.life.last_seen);
    KeyRow { pool, last_seen, ..bare_row(cx, &old.minion, state, Some(&old.key)) }
}

pub(super) fn hold_row(cx: &Context, hold: &Hold) -> Result<KeyRow> {
    let pool = cx.token(hold.token.as_deref())?.map(|token| token.pool);
    let flags = hold.waiting.then_some(Flag::Waiting).into_iter().collect();
    Ok(KeyRow { pool, flags, ..bare_row(cx, &hold.minion, State::Held, Some(&hold.key)) })
}

pub(super) fn file_row(cx: &Context, id: &MinionId, folder: Folder, key: Option<&KeyText>) -> KeyRow {
    let state = match folder {
        Folder::Accepted => State::Unmanaged,
        Folder::Pending => State::Pending,
        Folder::Denied => State::Denied,
        Folder::Rejected => State::Rejected,
    };
    bare_row(cx, id, state, key)
}

fn bare_row(cx: &Context, id: &MinionId, state: State, key: Option<&KeyText>) -> KeyRow {
    let fingerprint = key.map(|key| cx.fingerprint(key));
    KeyRow { id: id.clone(), state, fingerprint, pool: None, last_seen: None, flags: Vec::new() }
}

fn unaccepted_rows(cx: &Context) -> Result<Vec<KeyRow>> {
    let files = cx.seen_unaccepted()?.into_iter();
    let mut rows: Vec<_> = files.map(|(id, (folder, key))| file_row(cx, &id, folder, key.as_ref())).collect();
    for hold in cx.all_holds()? {
        rows.push(hold_row(cx, &hold)?);
    }
    for rules in cx.all_rules()?.chunk_by(|a, b| a.0 == b.0) {
        let (id, before) = (&rules[0].0, rows.len());
        for (_, rule) in rules {
            let Rule::BanKey(key) = *rule else { continue };
            rows.push(match cx.incarnation(id, key)? {
                Some(old) => past_row(cx, &old, State::Banned),
                None => bare_row(cx, id, State::Banned, cx.archived(id)?.iter().find(|it| it.id() == key)),
            });
        }
        if rows.len() == before && rules.iter().any(|(_, rule)| *rule == Rule::BanId) {
            rows.push(bare_row(cx, id, State::Banned, None));
        }
    }
    Ok(rows)
}
