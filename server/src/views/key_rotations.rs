//! How far the machines that were asked for a new key have got.

use std::collections::{BTreeMap, BTreeSet};

use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::api::Problem;
use crate::model::{KeyRotation, Reach};
use crate::policy::key_rotation::{self, Unfit};
use crate::policy::silence::Record;
use crate::registry::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its agent heartbeats, and has not failed.
    Due,
    Off,
    Failed,
    /// Its new key is in, and its minion is being restarted.
    Restarting,
    Done,
    /// Its id has no key just now.
    Gone,
}

impl Stage {
    pub fn is_owed(self) -> bool {
        matches!(self, Self::Due | Self::Off | Self::Failed)
    }
}

pub fn stage(cx: &Context, rotation: &KeyRotation) -> Stage {
    match cx.roster.members().get(&rotation.minion) {
        None => Stage::Gone,
        Some(member) if member.incarnation != rotation.incarnation => {
            let (Record { life, since, .. }, now) = (&member.record, cx.now.listened);
            let is_restarting =
                key_rotation::is_restarting(life.run.is_some(), member.recent.is_busy, now - *since);
            if is_restarting && life.is_beating(now) { Stage::Restarting } else { Stage::Done }
        }
        Some(_) if rotation.obstacle.is_some() => Stage::Failed,
        Some(member) if member.record.life.is_beating(cx.now.listened) => Stage::Due,
        Some(_) => Stage::Off,
    }
}

/// Why no agent is asked just now.
pub fn hold_up(cx: &Context) -> Result<Option<&'static str>> {
    let mut failed_for = Vec::new();
    cx.roster.each(&Reach::default(), |_, member| {
        if member.recent.restart_fault.is_some() {
            failed_for.push(cx.now.listened - member.record.since);
        }
    });
    Ok(match (cx.halt()?.is_some(), key_rotation::is_braked(failed_for.into_iter())) {
        (true, _) => Some("saltward is paused, so it rotates after: saltward resume"),
        (_, true) => {
            Some("several minions could not be restarted, so it rotates once they are; see: saltward status")
        }
        _ => None,
    })
}

pub fn owing(cx: &Context) -> Result<BTreeSet<MinionId>> {
    let owed = cx.key_rotations()?.into_iter().filter(|it| cx.may_see(&it.minion) && stage(cx, it).is_owed());
    Ok(owed.map(|it| it.minion).collect())
}

/// One for each cause, since one may be behind thousands.
pub(super) fn problems(cx: &Context, rotations: Vec<KeyRotation>) -> Vec<Problem> {
    let mut causes: BTreeMap<String, Vec<MinionId>> = BTreeMap::new();
    for rotation in
        rotations.into_iter().filter(|it| cx.may_see(&it.minion) && stage(cx, it) == Stage::Failed)
    {
        causes.entry(rotation.obstacle.unwrap_or_default()).or_default().push(rotation.minion);
    }
    let problem = |(cause, ids): (String, Vec<MinionId>)| {
        let message = format!("{} cannot make a new key: {cause}", text::first_few(&ids));
        let fix = format!(
            "Fix that, and it is tried again within an hour. Or give up: {}",
            ids[0].command("rotate", "--cancel")
        );
        Problem::new("cannot-rotate", ids, message, fix)
    };
    causes.into_iter().map(problem).collect()
}

pub fn why_unfit(unfit: Unfit) -> &'static str {
    match unfit {
        Unfit::NoAgent => "it has no agent",
        Unfit::Clone => "two machines run with its key, and one would be locked out",
        Unfit::SharedKey => "its key is or was another id's too, so that key cannot vouch for a new one",
    }
}
