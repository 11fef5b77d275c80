//! Recording what Salt's files and pings say of machines.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::silence::{LastPing, could_answer};
use crate::model::{Event, MachineRecord};
use crate::policy::history::{self, Reading};
use crate::registry::Transaction;

/// What was read for an id, while that incarnation had it.
pub struct Surveyed {
    pub id: MinionId,
    pub incarnation: String,
    pub reading: Reading,
}

/// Returns the new record, if there is one.
pub fn record_reading(tx: &Transaction, surveyed: &Surveyed) -> Result<Option<MachineRecord>> {
    let Surveyed { id, incarnation, reading } = surveyed;
    let member = tx.roster.get(id).filter(|member| member.incarnation == *incarnation);
    let new = member.and_then(|it| history::updated(&it.machine, &it.record.life, reading.clone(), tx.now));
    new.iter().try_for_each(|new| tx.save_machine(id, incarnation, new)).map(|()| new)
}

/// Says whether the minion of `id` is down, now that it has been pinged. `None` if that was another key's ping.
pub fn judge_minion(tx: &Transaction, ping: &LastPing, id: &MinionId) -> Result<Option<bool>> {
    let Some(member) = tx.roster.get(id).filter(|member| member.record.since < ping.started) else {
        return Ok(None);
    };
    let (life, grace) = (&member.record.life, tx.settings.minion_grace.0);
    let is_missing = member.recent.minion.is_missing(life, grace, tx.now.listened) && could_answer(tx, id)?;
    let is_down = !ping.answered.contains(id) && (life.has_failed_check() || is_missing);
    let (event, message) = match is_down {
        true => (Event::MinionDown, "its agent heartbeats, but salt-minion answers no ping"),
        false => (Event::MinionUp, "salt-minion answers again"),
    };
    if is_down != life.has_failed_check() {
        tx.log(event, Some(id), None, message)?;
    }
    Ok(Some(is_down))
}
