//! The grains, pillar and mine data that a master keeps for each id.

use std::fs;

use saltward_base::{IoContext, Result};
use saltward_proto::MinionId;

use crate::MasterConfig;

/// Removes what was cached for an id's last machine, so that the next is not targeted by its grains.
pub fn forget_cached_data(master: &MasterConfig, id: &MinionId) -> Result<()> {
    if master.preserve_minion_cache {
        return Ok(());
    }
    let before_3008 = master.cache_dir.join("minions").join(id.as_str());
    fs::remove_dir_all(&before_3008).if_present("remove", &before_3008)?;
    for bank in ["grains", "pillar", "mine"] {
        let path = master.cache_dir.join(bank).join(format!("{}.p", id.as_str()));
        match fs::remove_file(&path) {
            // The longest ids leave no room for the ending, so Salt cannot have cached them.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidFilename => {}
            result => drop(result.if_present("remove", &path)?),
        }
    }
    Ok(())
}
