//! Keys by state, and those that have published SSH keys.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use super::key_rotations;
use super::rows::{self, Standing};
use crate::api::{KeyRow, List, SshMember, State};
use crate::model::{Incarnation, Reach};
use crate::policy::history::Evidence;
use crate::registry::Context;
use crate::roster::Member;
use crate::ssh;

/// Gives each row to `each`, by id and then by state. Nothing fails after the first.
pub fn keys(cx: &Context, filter: &List, mut each: impl FnMut(KeyRow)) -> Result<()> {
    // This comes first, so that few keys can change between the registry's snapshot and the roster's.
    let (mut shared, mut members) = (SharedKeys::default(), Vec::new());
    cx.roster.each(&Reach::default(), |id, member| {
        shared.add(member);
        members.extend(matches(cx, filter, id).then(|| (id.clone(), member.clone())));
    });
    let (shared, findings, history) = (shared.find(cx), cx.findings(), cx.has_history(filter.history));
    let (owing, inventories) = (key_rotations::owing(cx)?, &cx.inventories()?);
    let key_change = cx.last_master_key_change_seq()?;
    let mut others = not_accepted(cx, filter)?.into_iter().peekable();

    for (id, member) in members {
        let (file, shares_key) = (findings.file(&id), shared.contains_key(&member.key));
        let standing =
            Standing { inventories, file, shares_key, owes_new_key: owing.contains(&id), key_change };
        let row = rows::holder(cx, &id, &member, standing);
        let evidence = Evidence::of_holder(&member.record.life, &member.machine, history, cx.now);
        if admits(cx, filter, &row, Some(evidence)) {
            while let Some(other) = others.next_if(|other| place(other) < place(&row)) {
                each(other);
            }
            each(row);
        }
    }
    others.for_each(each);
    Ok(())
}

fn not_accepted(cx: &Context, filter: &List) -> Result<Vec<KeyRow>> {
    let (mut rows, history) = (Vec::new(), cx.has_history(filter.history));
    let mut offer = |row: KeyRow, evidence| rows.extend(admits(cx, filter, &row, evidence).then_some(row));
    // By itself, `--unseen-for` is about the keys that `prune` would take.
    if filter.unseen_for.is_none() || !filter.state.is_empty() {
        for file in cx.seen_undeclined()? {
            offer(rows::file(cx, &file), Some(Evidence::of_file(&file, filter.history, cx.now)));
        }
        rows::holds_and_bans(cx)?.into_iter().for_each(|row| offer(row, None));
    }
    for old in retired(cx, filter)? {
        let evidence = Evidence::of_holder(&old.life, &old.machine, history, cx.now);
        offer(rows::past(cx, &old, State::Retired)?, Some(evidence));
    }
    rows.retain(|row| matches(cx, filter, &row.id));
    rows.sort_by(|a, b| place(a).cmp(&place(b)));
    Ok(rows)
}

fn place(row: &KeyRow) -> (&MinionId, State) {
    (&row.id, row.state)
}

fn matches(cx: &Context, filter: &List, id: &MinionId) -> bool {
    cx.may_see(id) && filter.glob.as_ref().is_none_or(|glob| glob.matches(id))
}

/// An address finds its machine even if another has the id by now.
fn retired(cx: &Context, filter: &List) -> Result<Vec<Incarnation>> {
    let Some(address) = filter.address else {
        let is_wanted = filter.state.contains(&State::Retired);
        return if is_wanted { cx.departed_since(Timestamp::MIN) } else { Ok(Vec::new()) };
    };
    // A banned key has its row already.
    let unless_banned = |old: Incarnation| match cx.key_banned_under(old.key.id()) {
        Ok(under) if under.as_ref() == Some(&old.minion) => None,
        under => Some(under.map(|_| old)),
    };
    cx.departed_from(address)?.into_iter().filter_map(unless_banned).collect()
}

fn admits(cx: &Context, filter: &List, row: &KeyRow, evidence: Option<Evidence>) -> bool {
    let age = || row.accepted_at.or(row.asked_at).map(|time| cx.now.age_of(time));
    (filter.state.is_empty() || filter.state.contains(&row.state))
        && (filter.pool.is_none() || filter.pool == row.pool)
        && filter.unseen_for.is_none_or(|time| evidence.is_some_and(|it| it.unseen_for() >= time.0))
        && filter.seen_within.is_none_or(|time| evidence.is_some_and(|it| it.is_seen_within(time.0)))
        && filter.older_than.is_none_or(|time| age() >= Some(time.0))
        && filter.address.is_none_or(|address| row.machine.addresses.contains(&address))
}

pub(super) fn counts(cx: &Context, accepted: &BTreeMap<State, usize>) -> Result<BTreeMap<State, usize>> {
    let listed = State::ALL.into_iter().filter(|&state| state != State::Retired);
    let mut counts: BTreeMap<_, _> = listed.map(|state| (state, 0)).collect();
    counts.extend(accepted);
    let mut count = |state| *counts.entry(state).or_default() += 1;
    cx.seen_undeclined()?
        .iter()
        .filter(|file| cx.may_see(&file.minion))
        .for_each(|file| count(State::of(file.folder)));
    rows::holds_and_bans(cx)?.iter().for_each(|row| count(row.state));
    Ok(counts)
}

/// Every machine that has published, whether or not its pool shares.
pub fn ssh_members(cx: &Context, only: Option<PoolName>) -> Result<Vec<SshMember>> {
    let mut members = Vec::new();
    for id in cx.publishers()?.into_iter().filter(|id| cx.may_see(id)) {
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

/// Finds the keys that are accepted for several ids. Sorting their first bytes is much quicker than a map of them all.
#[derive(Default)]
pub struct SharedKeys(Vec<u64>);

impl SharedKeys {
    pub(super) fn add(&mut self, member: &Member) {
        self.0.push(member.key.start());
    }

    pub(super) fn find(mut self, cx: &Context) -> BTreeMap<KeyId, BTreeSet<MinionId>> {
        self.0.sort_unstable();
        let repeated: BTreeSet<_> = self.0.windows(2).filter(|it| it[0] == it[1]).map(|it| it[0]).collect();
        let mut shared: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        if !repeated.is_empty() {
            cx.roster.each(&Reach::default(), |id, member| {
                if repeated.contains(&member.key.start()) {
                    shared.entry(member.key).or_default().insert(id.clone());
                }
            });
        }
        shared.retain(|_, ids| ids.len() > 1);
        shared
    }
}
