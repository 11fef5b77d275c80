//! The operators' socket.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Where it is. It must outlive any use of its path.
pub struct Socket {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl Socket {
    pub fn in_folder(state_dir: &Path) -> Self {
        let path = state_dir.join("admin.sock");
        // A socket's path has room for 107 bytes. An open folder has a short name, however deep it lies.
        match (path.as_os_str().len() > 107).then(|| File::open(state_dir)) {
            Some(Ok(folder)) => Self {
                path: format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd()).into(),
                _folder: Some(folder),
            },
            _ => Self { path, _folder: None },
        }
    }
}
