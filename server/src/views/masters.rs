//! The masters, and where they differ.

use saltward_base::{Result, text};
use saltward_proto::MinionId;
use saltward_salt::KeyText;

use crate::api::{MasterRow, Problem};
use crate::model::{Master, MasterState};
use crate::registry::{Context, SCHEMA};

pub fn list(cx: &Context) -> Result<Vec<MasterRow>> {
    let (absent, disagreements) = (cx.absent_masters()?, cx.disagreements()?);
    let row = |master: &Master| {
        let connected = !absent.contains(&master);
        Ok(MasterRow {
            name: master.name.clone(),
            own: master.number == cx.master,
            connected,
            salt_master: connected.then_some(master.presence.salt_master),
            addresses: master.presence.addresses.clone(),
            pins: master.presence.pins.clone(),
            owed: cx.count_work(master.store)?,
            disagreements: disagreements.iter().filter(|(_, store)| *store == master.store).count(),
        })
    };
    cx.masters().iter().map(row).collect()
}

pub(super) fn problems(cx: &Context) -> Result<Vec<Problem>> {
    let absent = cx.absent_masters()?;
    let problem = |master: &Master| {
        let (name, word) = (&master.name, text::shell_word(&master.name));
        let start = format!("Start saltward there. If it is gone for good: saltward master forget {word}");
        let (code, what, fix) = match master.presence.salt_master {
            _ if master.server_schema < SCHEMA => {
                ("master-absent", "server", start.replacen("Start", "Upgrade and start", 1))
            }
            _ if absent.contains(&master) => ("master-absent", "server", start),
            MasterState::Down => ("master-down", "Salt master", "Start salt-master there.".into()),
            _ => return None,
        };
        let message =
            format!("the {what} of {name} cannot be asked, so nothing is retired or replaced for silence");
        Some(Problem::new(code, [], message, fix))
    };
    Ok(cx.other_masters().filter_map(problem).collect())
}

pub fn disagreement(cx: &Context, id: &MinionId) -> Result<Option<Problem>> {
    let others = cx.disagreeing_keys(id)?;
    if others.is_empty() {
        return Ok(None);
    }
    let holder = cx.stored_holder(id)?.map(|holder| holder.key);
    let word = |key: &Option<KeyText>| key.as_ref().map_or_else(|| "no key".into(), |key| cx.short(key));
    let sides = others.iter().map(|(store, key)| format!("{} has {}, ", cx.name_of_store(*store), word(key)));
    let message = format!("for {id}, {}and the registry has {}", String::from_iter(sides), word(&holder));
    let keys = holder.iter().chain(others.iter().filter_map(|(_, key)| key.as_ref()));
    let mut choices: Vec<_> = keys.map(|key| cx.command_for("approve", id, key)).collect();
    choices.dedup();
    choices.push(id.command("retire", ""));
    Ok(Some(Problem::new("masters-disagree", [id.clone()], message, choices.join(", or: "))))
}
