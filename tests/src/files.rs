//! File operations that name the path when they fail.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[track_caller]
fn must<T>(path: &Path, result: io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{}: {error}", path.display()),
    }
}

#[track_caller]
pub fn read(path: &Path) -> String {
    String::from_utf8_lossy(&must(path, fs::read(path))).into_owned()
}

#[track_caller]
pub fn make_dir(path: &Path) {
    must(path, fs::create_dir_all(path));
}

/// Makes the folders above `path`, and replaces a file that is there even if it is read-only.
#[track_caller]
pub fn write(path: &Path, text: &str) {
    make_dir(path.parent().unwrap());
    if path.metadata().is_ok_and(|file| file.permissions().readonly()) {
        remove(path);
    }
    must(path, fs::write(path, text));
}

#[track_caller]
pub fn append(path: &Path, text: &str) {
    let file = fs::File::options().append(true).open(path);
    must(path, file.and_then(|mut file| file.write_all(text.as_bytes())));
}

/// Writes a shell script that can be run.
#[track_caller]
pub fn write_script(path: &Path, body: &str) {
    write(path, &format!("#!/bin/sh\n{body}\n"));
    set_mode(path, 0o755);
}

#[track_caller]
pub fn set_mode(path: &Path, mode: u32) {
    must(path, fs::set_permissions(path, fs::Permissions::from_mode(mode)));
}

/// Removes a file, or a folder with all that is in it.
#[track_caller]
pub fn remove(path: &Path) {
    must(path, if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
}

/// Has a file, or all that is in a folder, last written so many days ago.
#[track_caller]
pub fn backdate(path: &Path, days: u64) {
    names(path).iter().for_each(|name| backdate(&path.join(name), days));
    let time = SystemTime::now() - Duration::from_secs(days * 86_400 + 60);
    must(path, fs::File::open(path).and_then(|file| file.set_modified(time)));
}

/// The names in a folder, sorted. A missing folder has none.
pub fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// Every regular file under `dir`, with its text.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for path in names(dir).into_iter().map(|name| dir.join(name)) {
        if path.is_dir() {
            found.append(&mut snapshot(&path));
        } else if let Ok(bytes) = fs::read(&path) {
            found.insert(path, String::from_utf8_lossy(&bytes).into_owned());
        }
    }
    found
}

/// How often `text` is in a file. A missing file has it nowhere.
pub fn count(path: &Path, text: &str) -> usize {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).matches(text).count()
}
