//! The number by which the server tells one run of the agent from another, and so from a clone's.
//!
//! `rotate` and `leave` are other processes, and must be able to say which run is their machine's.
//! A number in a file would be copied with the disk. So it is derived from what no copy keeps:
//! the boot, and the file's inode and change time.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use saltward_base::durable::NewFile;
use saltward_proto::KeyId;

const FILE_NAME: &str = "run";

/// Leaves 53 bits, which every JSON parser reads exactly.
const DROPPED_BITS: u32 = 11;

pub fn begin(state_dir: &Path) -> u64 {
    let marked = NewFile::with_mode(0o600).write(&state_dir.join(FILE_NAME), "");
    marked.ok().and_then(|()| latest(state_dir)).unwrap_or_else(|| rand::random::<u64>() >> DROPPED_BITS)
}

/// The run that began last on this machine, even if it has since stopped.
pub fn latest(state_dir: &Path) -> Option<u64> {
    let file = state_dir.join(FILE_NAME).metadata().ok()?;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let facts = format!("{boot} {} {} {} {}", file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
    Some(KeyId::of(facts.as_bytes()).start() >> DROPPED_BITS)
}
