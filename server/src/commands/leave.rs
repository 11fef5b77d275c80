//! An agent's request to give up its id.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use crate::model::Incarnation;
use crate::policy::leaving::{self, Asker, Facts};
use crate::registry::Context;
use crate::views::wording;

/// The incarnation to end, if `key` ever had the id.
pub fn check(cx: &Context, id: &MinionId, key: KeyId, run: Option<u64>) -> Result<Option<Incarnation>> {
    let own = cx.incarnation(id, key)?;
    own.map(|own| may_end(cx, own, Asker::Agent(run))).transpose()
}

pub(super) fn may_end(cx: &Context, it: Incarnation, asker: Asker) -> Result<Incarnation> {
    let (key_is_ambiguous, protected) =
        (cx.is_ambiguous(&it.minion, it.key.id())?, cx.is_protected(&it.minion)?);
    let facts = Facts { incarnation: &it, key_is_ambiguous, protected, listening: cx.listening() };
    match leaving::obstacle(&facts, asker) {
        Some(obstacle) => Err(wording::obstacle(cx, obstacle, &it, asker)),
        None => Ok(it),
    }
}
