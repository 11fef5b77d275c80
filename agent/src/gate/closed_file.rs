//! The file that keeps a minion from starting: `closed/UNIT` in the state folder.
//!
//! systemd itself looks for it. So no fault of saltward's can close the gate: only writing this file does.

use std::fs;
use std::path::PathBuf;

use saltward_base::durable::{self, NewFile};
use saltward_base::{IoContext, Result};

use crate::machine::Machine;

fn folder(machine: &Machine) -> PathBuf {
    machine.state_dir.join("closed")
}

pub fn is_closed(machine: &Machine) -> bool {
    fs::read_dir(folder(machine)).is_ok_and(|mut files| files.next().is_some())
}

/// If the minion's unit is not known, the file gets a name that matches no unit.
pub fn close(machine: &Machine) -> Result<()> {
    let path = folder(machine).join(machine.installation().unit.as_deref().unwrap_or("minion"));
    if path.exists() {
        return Ok(());
    }
    durable::make_folder(&machine.state_dir, 0o700)?;
    durable::make_folder(&folder(machine), 0o700)?;
    NewFile::with_mode(0o600).staged_in(&machine.state_dir).write(&path, "")
}

/// Opens the gate for every unit, since a bootstrap script closes it before it knows which Salt will be
/// installed.
pub fn open(machine: &Machine) -> Result<()> {
    let folder = folder(machine);
    match fs::remove_dir_all(&folder).if_present("remove", &folder)? {
        Some(()) => durable::sync_folder(&machine.state_dir),
        None => Ok(()),
    }
}
