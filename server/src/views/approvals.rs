//! The ids for which a key waits for an operator's word.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::Folder;

use super::show;
use crate::api::{KeyDetail, State};
use crate::model::{Hold, Rule, SeenFile};
use crate::registry::Context;

pub struct Approval {
    pub id: MinionId,
    pub holder: Option<KeyDetail>,
    pub newcomers: Vec<Newcomer>,
}

pub struct Newcomer {
    pub key: KeyDetail,
    /// Completes "this key …", if it has had the id before.
    pub past: Option<&'static str>,
}

/// An id, with those of its keys on which nobody has decided.
pub type Waiting = (MinionId, Vec<KeyId>);

/// The latest first.
pub fn waiting(cx: &Context) -> Result<Vec<Waiting>> {
    undecided(cx, cx.seen_unaccepted()?, cx.all_holds()?)
}

pub fn waiting_for(cx: &Context, id: &MinionId) -> Result<Option<Waiting>> {
    Ok(undecided(cx, cx.unaccepted_files(id)?, cx.holds(id)?)?.pop())
}

/// A minion that was declined goes on asking, and that is no news.
fn undecided(cx: &Context, files: Vec<SeenFile>, holds: Vec<Hold>) -> Result<Vec<Waiting>> {
    let (mut barred_ids, mut barred_keys) = (HashSet::new(), HashSet::new());
    for (id, rule) in cx.bars()? {
        match rule {
            Rule::BanId => barred_ids.insert(id),
            Rule::BanKey(key) => barred_keys.insert((None, key)),
            Rule::Decline(key) => barred_keys.insert((Some(id), key)),
            Rule::Protect => false,
        };
    }
    let files = files.into_iter().filter(|file| file.folder != Folder::Rejected);
    let files = files.filter_map(|file| Some((file.minion, file.key?, file.written_at)));
    let holds = holds.into_iter().map(|hold| (hold.minion, hold.key, Some(hold.asked_at)));
    let mut ids: BTreeMap<MinionId, (Option<Timestamp>, Vec<KeyId>)> = BTreeMap::new();
    for (id, key, asked_at) in
        files.chain(holds).filter(|(id, ..)| cx.may_see(id) && !barred_ids.contains(id))
    {
        let is_barred = [None, Some(id.clone())].into_iter().any(|id| barred_keys.contains(&(id, key.id())));
        let is_in = || cx.roster.members().get(&id).is_some_and(|it| it.fingerprint == cx.fingerprint(&key));
        if !is_barred && !is_in() {
            let (latest, keys) = ids.entry(id).or_default();
            *latest = asked_at.max(*latest);
            keys.push(key.id());
        }
    }
    let mut ids = Vec::from_iter(ids);
    ids.sort_by_key(|(_, (latest, _))| Reverse(*latest));
    Ok(ids.into_iter().map(|(id, (_, keys))| (id, keys)).collect())
}

pub fn approval(cx: &Context, (id, waiting): &Waiting) -> Result<Approval> {
    let mut approval = Approval { id: id.clone(), holder: None, newcomers: Vec::new() };
    for (key, identity) in show::key_details(cx, id)? {
        let is_new = approval.newcomers.iter().all(|it| it.key.row.fingerprint != key.row.fingerprint);
        match (key.row.state, identity.filter(|it| is_new && waiting.contains(it))) {
            (State::Alive | State::Silent | State::Unmanaged, _) => approval.holder = Some(key),
            (State::Pending | State::Denied | State::Held, Some(identity)) => {
                let past = cx.past(id, identity)?.map(|(past, _)| past.end.how.phrase());
                approval.newcomers.push(Newcomer { key, past });
            }
            _ => {}
        }
    }
    Ok(approval)
}
