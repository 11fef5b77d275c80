//! Reading a machine's marks and mounts on Linux.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::marks::Marks;
use crate::host_name;

pub fn read_marks() -> Marks {
    // Only root can read it. A container sees its host's.
    let uuid = fs::read_to_string("/sys/class/dmi/id/product_uuid").ok();
    let machine_id = match fs::read_to_string("/etc/machine-id") {
        // Some scripts that prepare an image empty the file, and others remove it.
        Err(error) if error.kind() == ErrorKind::NotFound => Some(String::new()),
        result => result.ok(),
    };
    Marks::new(uuid.as_deref(), machine_id.as_deref(), Some(&host_name::of_kernel()))
}

/// Where the file system that holds `path` is mounted. `None` for the root.
pub fn mount_point_of(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()?.ancestors().find(|folder| is_mount_point(folder)).map(Path::to_owned)
}

/// By the device, and not by the table of mounts, to which systemd's sandbox adds its own.
pub fn is_mount_point(path: &Path) -> bool {
    match (path.metadata(), path.join("..").metadata()) {
        (Ok(own), Ok(parent)) => own.dev() != parent.dev(),
        _ => false,
    }
}
