//! Who is trusted in each pool that shares SSH keys, in memory, for the requests that wait for changes.
//!
//! Every change has a stamp that only grows, and that follows the wall clock. An agent asks for
//! what is newer than its last stamp, and drops a member only when told that it is gone. So a
//! registry that is older than the agent's knowledge, or empty, has nothing to say to it.
//! Old departures are forgotten, so an agent whose stamp is older than those starts afresh.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Mutex;

use saltward_base::lock;
use saltward_proto::ssh::{AwaitChanges, Change, Changes, Cursor};
use saltward_proto::{KeyId, MinionId, PoolName};
use tokio::sync::watch;

use crate::model::Share;

#[derive(Default)]
pub struct TrustList {
    all: Mutex<Pools>,
    /// Wakes the agents that are outside any pool, or may have been moved, when a machine joins one.
    joined: watch::Sender<()>,
}

#[derive(Default)]
struct Pools {
    pools: HashMap<PoolName, Pool>,
    published: HashMap<MinionId, (KeyId, KeyId)>,
    last_stamp: u64,
}

#[derive(Default)]
struct Pool {
    by_stamp: BTreeMap<u64, Share>,
    stamps: HashMap<(MinionId, KeyId), u64>,
    /// By id and stamp, since anyone can ask whether an id has left.
    departures: BTreeSet<(MinionId, u64)>,
    /// The stamp of the last departure that has been forgotten.
    horizon: u64,
    changed: watch::Sender<()>,
}

impl Pool {
    fn share(&self, who: &(MinionId, KeyId)) -> Option<&Share> {
        self.by_stamp.get(self.stamps.get(who)?)
    }

    /// With no `after`, everyone who is trusted.
    fn changes(&self, pool: &PoolName, after: Option<u64>) -> Changes {
        let after = after.filter(|&after| after >= self.horizon);
        let newer = self.by_stamp.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let wanted = newer.map(|(_, share)| share).filter(|share| after.is_some() || share.member.is_some());
        let stamp = self.by_stamp.keys().next_back().copied().max(after).unwrap_or(0).max(self.horizon);
        Changes {
            reset: after.is_none(),
            cursor: Some(Cursor { pool: pool.clone(), stamp }),
            changes: wanted.map(|share| Change { key: share.key, member: share.member.clone() }).collect(),
            published: None,
        }
    }
}

impl TrustList {
    /// Takes all of a transaction's changes at once, so that no agent sees a rebuild half done.
    pub fn record(&self, shares: Vec<Share>) {
        let all = &mut *lock(&self.all);
        for share in shares {
            all.last_stamp = all.last_stamp.max(share.stamp);
            let list = all.pools.entry(share.pool.clone()).or_default();
            let old = list
                .stamps
                .insert((share.id.clone(), share.key), share.stamp)
                .and_then(|stamp| list.by_stamp.remove(&stamp));
            if let Some(old) = &old {
                list.departures.remove(&(old.id.clone(), old.stamp));
            }
            if share.member.is_none() {
                list.departures.insert((share.id.clone(), share.stamp));
            }
            if share.member.is_some() && old.is_none_or(|old| old.member.is_none()) {
                self.joined.send_replace(());
            }
            list.by_stamp.insert(share.stamp, share);
            list.changed.send_replace(());
        }
    }

    /// Takes over how much of each pool's past the registry has forgotten.
    pub fn forget_departures(&self, horizons: Vec<(PoolName, u64)>) {
        let all = &mut *lock(&self.all);
        for (pool, horizon) in horizons {
            let list = all.pools.entry(pool).or_default();
            if horizon > list.horizon {
                for (_, gone) in list.by_stamp.extract_if(..=horizon, |_, share| share.member.is_none()) {
                    list.departures.remove(&(gone.id.clone(), gone.stamp));
                    list.stamps.remove(&(gone.id, gone.key));
                }
                list.horizon = horizon;
            }
        }
    }

    /// For a server that has missed departures which are now forgotten, and so must read every share again.
    pub fn clear(&self) {
        let all = &mut *lock(&self.all);
        (all.pools, all.last_stamp) = Default::default();
    }

    pub fn last_stamp(&self) -> u64 {
        lock(&self.all).last_stamp
    }

    /// Notes the Salt key of the incarnation that has `id`, and the digest of what it has published.
    pub fn set_published(&self, id: &MinionId, published: Option<(KeyId, KeyId)>) {
        let published_by_id = &mut lock(&self.all).published;
        match published {
            Some(published) => published_by_id.insert(id.clone(), published),
            None => published_by_id.remove(id),
        };
    }

    /// What to tell the agent with `key`, and if that is nothing, what to wait on for news.
    pub fn changes(&self, request: &AwaitChanges, key: KeyId) -> (Changes, Option<watch::Receiver<()>>) {
        let (id, cursor) = (&request.id, request.cursor.as_ref());
        let (all, who) = (lock(&self.all), (id.clone(), key));
        let is_news = |share: &&Share| cursor.is_none_or(|cursor| share.stamp > cursor.stamp);
        let followed = cursor
            .and_then(|cursor| all.pools.get(&cursor.pool))
            .and_then(|list| Some((list, list.share(&who)?)));
        let joined = || {
            all.pools.values().find_map(|list| {
                Some((list, list.share(&who).filter(is_news).filter(|share| share.member.is_some())?))
            })
        };
        let has_left = || {
            // An agent that has lost its cursor may still have its blocks.
            let Some(cursor) = cursor else {
                return all.pools.values().any(|list| list.share(&who).is_some()) && request.is_first;
            };
            // Under any key: the machine may have changed its own since it last listened.
            let Some(list) = all.pools.get(&cursor.pool) else { return false };
            let mut later =
                list.departures.range((Bound::Excluded((id.clone(), cursor.stamp)), Bound::Unbounded));
            cursor.stamp < list.horizon || later.next().is_some_and(|(departed, _)| departed == id)
        };

        let (changes, news) = match followed {
            Some((list, own)) if own.member.is_some() => {
                (list.changes(&own.pool, cursor.map(|cursor| cursor.stamp)), &list.changed)
            }
            _ => match (joined(), has_left()) {
                (Some((list, own)), _) => (list.changes(&own.pool, None), &list.changed),
                (None, true) => (Changes { reset: true, ..Changes::default() }, &self.joined),
                (None, false) => (Changes { cursor: cursor.cloned(), ..Changes::default() }, &self.joined),
            },
        };
        let wait = (!changes.reset && changes.changes.is_empty()).then(|| news.subscribe());
        let published = all.published.get(id).filter(|(owner, _)| *owner == key).map(|&(_, digest)| digest);
        (Changes { published, ..changes }, wait)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use saltward_proto::ssh::Member;

    use super::*;

    fn share(pool: &str, name: &str, stamp: u64, trusted: bool) -> Share {
        let id: MinionId = name.parse().unwrap();
        let member =
            trusted.then(|| Arc::new(Member { id: id.clone(), names: Vec::new(), keys: Default::default() }));
        Share { pool: pool.parse().unwrap(), id, key: KeyId::of(name.as_bytes()), stamp, member }
    }

    /// Whether `a` is told to reset, and for each change whether it is trusted.
    fn told(shares: &[Share], cursor: Option<(&str, u64)>) -> (bool, Vec<bool>) {
        let trust_list = TrustList::default();
        trust_list.record(shares.to_vec());
        let cursor = cursor.map(|(pool, stamp)| Cursor { pool: pool.parse().unwrap(), stamp });
        let request = AwaitChanges { id: "a".parse().unwrap(), cursor, has_published: true, is_first: false };
        let (changes, _) = trust_list.changes(&request, KeyId::of(b"a"));
        (changes.reset, changes.changes.iter().map(|change| change.member.is_some()).collect())
    }

    #[test]
    fn a_member_gets_everyone_once_and_then_only_what_changed() {
        let shares = [
            share("web", "a", 1, true),
            share("web", "b", 2, true),
            share("db", "x", 3, true),
            share("web", "c", 4, false),
        ];
        assert_eq!(told(&shares, None), (true, vec![true, true]));
        assert_eq!(told(&shares, Some(("web", 2))), (false, vec![false]));
    }

    #[test]
    fn a_stranger_gets_nothing_whatever_pool_it_names() {
        assert_eq!(told(&[share("web", "b", 1, true)], Some(("web", 0))), (false, vec![]));
        assert_eq!(
            told(&[share("web", "a", 1, false), share("web", "b", 2, true)], Some(("web", 0))),
            (true, vec![])
        );
    }

    #[test]
    fn a_machine_that_left_under_an_earlier_key_is_told_so() {
        let earlier = Share { key: KeyId::of(b"earlier"), ..share("web", "a", 3, false) };
        assert_eq!(told(&[earlier, share("web", "b", 2, true)], Some(("web", 2))), (true, vec![]));
    }

    #[test]
    fn an_agent_that_missed_a_forgotten_departure_starts_afresh() {
        let told = |name: &str, stamp| {
            let trust_list = TrustList::default();
            trust_list.record(vec![share("web", "a", 1, true), share("web", "b", 5, false)]);
            let pool: PoolName = "web".parse().unwrap();
            trust_list.forget_departures(vec![(pool.clone(), 5)]);
            let cursor = Some(Cursor { pool, stamp });
            let request =
                AwaitChanges { id: name.parse().unwrap(), cursor, has_published: true, is_first: false };
            let (changes, _) = trust_list.changes(&request, KeyId::of(name.as_bytes()));
            (changes.reset, changes.changes.len(), changes.cursor.map(|cursor| cursor.stamp))
        };
        assert_eq!([told("a", 4), told("a", 5)], [(true, 1, Some(5)), (false, 0, Some(5))]);
        assert_eq!(told("b", 4), (true, 0, None));
    }

    #[test]
    fn an_older_registry_has_nothing_to_say() {
        for older in [
            vec![],
            vec![share("web", "a", 1, false), share("db", "a", 2, true)],
            vec![share("web", "a", 1, true), share("web", "b", 2, false)],
        ] {
            assert_eq!(told(&older, Some(("web", 9))), (false, vec![]));
        }
    }
}
