//! How far the machines that were asked for a new key have got.

use std::collections::{BTreeMap, BTreeSet};

use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::api::Problem;
use crate::model::KeyRotation;
use crate::policy::key_rotation::Unfit;
use crate::registry::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its agent heartbeats, and has not failed.
    Due,
    Off,
    Failed,
    Done,
    /// Its id has no key just now.
    Gone,
}

pub fn stage(cx: &Context, rotation: &KeyRotation) -> Stage {
    match cx.roster.members().get(&rotation.minion) {
        None => Stage::Gone,
        Some(member) if member.incarnation != rotation.incarnation => Stage::Done,
        Some(_) if rotation.obstacle.is_some() => Stage::Failed,
        Some(member) if member.record.life.is_beating(cx.now.listened) => Stage::Due,
        Some(_) => Stage::Off,
    }
}

pub fn is_owed(cx: &Context, rotation: &KeyRotation) -> bool {
    matches!(stage(cx, rotation), Stage::Due | Stage::Off | Stage::Failed)
}

pub fn owing(cx: &Context) -> Result<BTreeSet<MinionId>> {
    Ok(cx.key_rotations()?.into_iter().filter(|it| is_owed(cx, it)).map(|it| it.minion).collect())
}

/// One for each cause, since one may be behind thousands.
pub(super) fn problems(cx: &Context, rotations: Vec<KeyRotation>) -> Vec<Problem> {
    let mut causes: BTreeMap<String, Vec<MinionId>> = BTreeMap::new();
    for rotation in rotations.into_iter().filter(|it| stage(cx, it) == Stage::Failed) {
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
