//! What a master keeps of each id in its cache: grains, pillar and mine data, and which ids are syndics.

use std::fs::{self, File};
use std::io::{BufReader, Read};

use saltward_base::{IoContext, Result};
use saltward_proto::MinionId;

use crate::MasterConfig;

/// A minion chooses its grains, so these are the most bytes that are read of them, and the deepest nesting.
const MOST_GRAIN_BYTES: u64 = 4 << 20;
const DEEPEST: usize = 128;

/// Salt gives a proxy minion the value `proxy` in these grains. Its module may replace some.
const PROXY_GRAINS: [&str; 4] = ["kernel", "kernelrelease", "os_family", "osfullname"];

/// The syndics that have passed on the return of a job.
pub fn known_syndics(master: &MasterConfig) -> Vec<MinionId> {
    let entries = fs::read_dir(master.cache_dir.join("syndics")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether the cached grains of `id` are a proxy minion's. `None` if there are none.
pub fn is_proxy(master: &MasterConfig, id: &MinionId) -> Option<bool> {
    let read = |path: String| {
        let file = File::open(master.cache_dir.join(path)).ok()?;
        rmpv::decode::read_value_with_max_depth(&mut BufReader::new(file.take(MOST_GRAIN_BYTES)), DEEPEST)
            .ok()
    };
    let before_3008 = || Some(read(format!("minions/{}/data.p", id.as_str()))?["grains"].clone());
    let grains =
        read(format!("grains/{}.p", id.as_str())).or_else(before_3008).filter(rmpv::Value::is_map)?;
    Some(PROXY_GRAINS.iter().any(|&grain| grains[grain].as_str() == Some("proxy")))
}

/// Removes what was cached for an id's last machine, so that the next is not targeted by its grains.
pub fn forget_cached_data(master: &MasterConfig, id: &MinionId) -> Result<()> {
    if master.preserve_minion_cache {
        return Ok(());
    }
    let before_3008 = master.cache_dir.join("minions").join(id.as_str());
    fs::remove_dir_all(&before_3008).if_present("remove", &before_3008)?;
    for (bank, ending) in [("grains", ".p"), ("pillar", ".p"), ("mine", ".p"), ("syndics", "")] {
        let path = master.cache_dir.join(bank).join(format!("{}{ending}", id.as_str()));
        match fs::remove_file(&path) {
            // The longest ids leave no room for the ending, so Salt cannot have cached them.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidFilename => {}
            result => drop(result.if_present("remove", &path)?),
        }
    }
    Ok(())
}
