//! All that `status` needs of the roster, in one pass. With a large fleet, each pass takes longer than all else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::Form;

use super::charts::Age;
use super::list::SharedKeys;
use super::master_key::{self, Lagging};
use super::pools::Brakes;
use super::rows;
use crate::api::State;
use crate::model::Reach;
use crate::registry::Context;
use crate::roster::Member;

/// Of the ids that the operator may know of.
#[derive(Default)]
pub struct Census {
    pub states: BTreeMap<State, usize>,
    /// In the order of [`Age::ALL`].
    pub ages: [usize; Age::ALL.len()],
    pub troubled: BTreeSet<MinionId>,
    pub agent_silent: BTreeSet<MinionId>,
    pub minion_down: BTreeSet<MinionId>,
    /// Those that have not signed in since the master's key changed.
    pub lagging: Lagging,
    /// These two are of the whole fleet, since any id can bear on theirs.
    pub shared_keys: SharedKeys,
    pub brakes: Brakes,
}

impl Census {
    pub fn take(cx: &Context) -> Result<Self> {
        let (mut census, now, inventories) = (Self::default(), cx.now.listened, cx.inventories()?);
        let key_change = cx.last_master_key_change_seq()?;
        let count = |id: &MinionId, member: &Arc<Member>| {
            census.shared_keys.add(member);
            census.brakes.add(member, &inventories, now);
            if !cx.may_see(id) {
                return;
            }
            *census.states.entry(rows::state_of(cx, member)).or_default() += 1;
            census.ages[Age::of_member(cx, member) as usize] += 1;
            if let Some(cause) = master_key::lag_of(cx, member, key_change) {
                census.lagging.entry(cause).or_default().push(id.clone());
            }
            let (life, recent) = (&member.record.life, &member.recent);
            let is_troubled = member.unexplained
                || member.form == Form::Ambiguous
                || recent.fault.is_some()
                || recent.restart_fault.is_some()
                || life.is_clone(now);
            for (ids, is_one) in [
                (&mut census.troubled, is_troubled),
                (&mut census.agent_silent, member.record.answers_without_its_agent(key_change, now)),
                (&mut census.minion_down, life.is_minion_down(now)),
            ] {
                ids.extend(is_one.then(|| id.clone()));
            }
        };
        if cx.access.reach.is_whole() {
            cx.roster.each_under_lock(count);
        } else {
            cx.roster.each(&Reach::default(), count);
        }
        Ok(census)
    }
}
