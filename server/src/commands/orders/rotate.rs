//! Orders that ask machines for new keys, or take that back.

use std::collections::BTreeSet;

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;

use super::target::selected;
use crate::api::{Changes, Rotate, Selection};
use crate::commands::key_rotation;
use crate::model::Event;
use crate::policy::key_rotation::RESUMABLE_FOR;
use crate::registry::{Context, Mark, Transaction};
use crate::views::evidence::ago;
use crate::views::key_rotations::{Stage, stage, why_unfit};

pub fn ids_for(cx: &Context, order: &Rotate) -> Result<BTreeSet<MinionId>> {
    let mut ids = match &order.selection {
        Some(selection) => selected(cx, selection, false)?,
        None => cx.roster.ids().into_iter().collect(),
    };
    let age =
        |id: &MinionId| cx.roster.members().get(id).map(|member| cx.now.age_of(member.machine.accepted_at));
    ids.retain(|id| order.older_than.is_none_or(|time| age(id) >= Some(time.0)));
    Ok(ids)
}

pub fn ask(tx: &Transaction, order: &Rotate, id: &MinionId, out: &mut Changes) -> Result<()> {
    let (command, is_named) =
        (Some(order.command(&tx.access.reach)), matches!(order.selection, Some(Selection::Id(_))));
    let Some(member) = tx.roster.get(id) else { return Ok(()) };
    let earlier = tx
        .key_rotation(id)?
        .filter(|it| it.command == command && tx.now.listened - it.asked_at < RESUMABLE_FOR);
    match (key_rotation::unfit(tx, id, &member)?.map(why_unfit), earlier.map(|it| stage(tx, &it))) {
        (_, Some(Stage::Done | Stage::Restarting)) if !is_named => {
            let when = ago(tx.now, member.machine.accepted_at);
            out.left(Some(id), format!("it rotated {when}, in the run that this one resumes; once this has ended, the next starts afresh"));
            return Ok(());
        }
        (Some(why), _) if is_named => {
            let next = match member.record.managed {
                true => format!("See what fixes that: {}", id.command("show", "")),
                false => "Install the agent there, and enrol it. A public token is enough.".into(),
            };
            return Err(Kind::Refused
                .because("cannot-rotate", format_args!("{id} cannot rotate: {why}"))
                .next(next));
        }
        (Some(why), _) => {
            out.left(Some(id), format!("it cannot rotate: {why}"));
            return Ok(());
        }
        (None, Some(Stage::Due | Stage::Off)) => {}
        (None, _) => {
            tx.check_may_write()?;
            key_rotation::ask(tx, id, &member, command, "an operator asked it for a new key")?
        }
    }
    let is_on = member.record.life.is_beating(tx.now.listened);
    if is_on {
        tx.set_mark(Mark::KeyRotationAsked)?;
    }
    let (when, age) = (if is_on { "" } else { " when it returns" }, ago(tx.now, member.machine.accepted_at));
    out.did(Some(id), format!("asked to make a new key{when}; its key was accepted {age}"));
    Ok(())
}

pub fn cancel(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    match tx.key_rotation(id)?.filter(|it| stage(tx, it).is_owed()) {
        Some(rotation) if rotation.command.is_none() => out.left(
            Some(id),
            "its pool's rotate-after would ask again; change that, or move it to another pool",
        ),
        Some(_) => {
            tx.drop_key_rotation(id)?;
            tx.log(Event::RotationCancelled, Some(id), None, "it need not make a new key")?;
            out.did(Some(id), "no longer asked for a new key");
        }
        None => {}
    }
    Ok(())
}
