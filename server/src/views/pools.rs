//! Pools, and their brakes.

use std::collections::BTreeMap;

use saltward_base::Result;
use saltward_base::span::Limit;
use saltward_proto::PoolName;

use super::rows::state_of;
use crate::api::{PoolRow, State};
use crate::model::{ListenTime, Reach};
use crate::policy::inventories::Inventories;
use crate::policy::silence::Attendance;
use crate::registry::{Context, Mark};
use crate::roster::Member;

pub fn list(cx: &Context) -> Result<Vec<PoolRow>> {
    let (brakes, named) = (brakes(cx)?, cx.settings.pools.keys().cloned().chain([PoolName::default()]));
    let mut sizes: BTreeMap<_, (usize, usize)> = named.map(|pool| (pool, (0, 0))).collect();
    cx.roster.each(&cx.access.reach, |_, member| {
        let (members, alive) = sizes.entry(member.pool.clone()).or_default();
        *members += 1;
        *alive += usize::from(state_of(cx, member) == State::Alive);
    });
    let row = |(pool, (members, alive))| {
        let (policy, braked) = (cx.settings.pool(&pool), members > 0 && brakes.contains_key(&pool));
        let (replace_after, retire_after) = (Limit(policy.replace_after), Limit(policy.retire_after));
        PoolRow {
            pool,
            members,
            alive,
            replace_after,
            retire_after,
            rotate_after: Limit(policy.rotate_after),
            retire_when_gone: policy.retire_when_gone,
            braked,
        }
    };
    Ok(sizes.into_iter().map(row).collect())
}

/// How many fell silent together, for each pool whose brake is on.
pub fn brakes(cx: &Context) -> Result<BTreeMap<PoolName, usize>> {
    let (inventories, mut brakes) = (cx.inventories()?, Brakes::default());
    cx.roster.each_under_lock(|_, member| brakes.add(member, &inventories, cx.now.listened));
    brakes.find(cx)
}

/// The same in two steps, for a pass over the roster that has other work too.
#[derive(Default)]
pub struct Brakes(BTreeMap<PoolName, Attendance>);

impl Brakes {
    pub(super) fn add(&mut self, member: &Member, inventories: &Inventories, now: ListenTime) {
        let add = |pool: &mut Attendance| pool.add(&member.record, member.word_in(inventories), now);
        match self.0.get_mut(&member.pool) {
            Some(pool) => add(pool),
            None => add(self.0.entry(member.pool.clone()).or_default()),
        }
    }

    pub(super) fn find(self, cx: &Context) -> Result<BTreeMap<PoolName, usize>> {
        let mut brakes = BTreeMap::new();
        for (pool, members) in self.0.into_iter().filter(|(pool, _)| cx.settings.pool(pool).brake) {
            let resumed_at = cx.mark(Mark::Resumed(None))?.max(cx.mark(Mark::Resumed(Some(&pool)))?);
            brakes.extend(members.brake(resumed_at).map(|fallen| (pool, fallen)));
        }
        Ok(brakes)
    }
}

/// A warning, since a pool that has no settings may be a typing mistake.
pub fn unconfigured(cx: &Context, pool: &PoolName) -> Option<String> {
    (!pool.is_default() && !cx.settings.pools.contains_key(pool))
        .then(|| format!("server.toml has no [pools.{pool}], so that pool has the default settings"))
}

pub fn has_visible_member(cx: &Context, pool: &PoolName) -> bool {
    let mut is_found = false;
    cx.roster.each(&Reach::default(), |id, member| {
        is_found = is_found || (member.pool == *pool && cx.may_see(id));
    });
    is_found
}
