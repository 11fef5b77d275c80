//! Reading a machine's marks on Linux.

use std::fs;
use std::io::ErrorKind;

use super::marks::Marks;

pub fn read_marks() -> Marks {
    // Only root can read it. A container sees its host's.
    let uuid = fs::read_to_string("/sys/class/dmi/id/product_uuid").ok();
    let machine_id = match fs::read_to_string("/etc/machine-id") {
        // Some scripts that prepare an image empty the file, and others remove it.
        Err(error) if error.kind() == ErrorKind::NotFound => Some(String::new()),
        result => result.ok(),
    };
    let host_name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    Marks::new(uuid.as_deref(), machine_id.as_deref(), host_name.as_deref())
}
