//! What Salt, `salt-key` and salt-cloud do to one key store, by the same file operations.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use saltward_proto::MinionId;
use saltward_salt::Folder::{self, Accepted, Denied, Pending, Rejected};
use saltward_salt::{KeyStore, KeyText};

use crate::keys::{Hint, Hints};

/// Salt 3008 clears these before it writes to one of them.
const EXCLUSIVE: [Folder; 3] = [Accepted, Pending, Rejected];

/// A file that an outsider has written, and that no outsider has destroyed since.
#[derive(Clone, Debug)]
pub struct Written {
    pub folder: Folder,
    pub id: MinionId,
    pub text: String,
}

/// salt-cloud has truncated an accepted file, and has yet to write to it.
struct OpenFile {
    file: File,
    id: MinionId,
    text: String,
    places_left: usize,
}

pub struct Outsiders {
    pub store: KeyStore,
    /// Those of each master's server that watches this store.
    pub hints: HashMap<usize, Arc<Hints>>,
    /// The time on the test's clock, which a denied file must bear.
    pub now: Timestamp,
    pub written: Vec<Written>,
    /// The text that an outsider last made each id's accepted one.
    pub placed: HashMap<MinionId, String>,
    open_files: Vec<OpenFile>,
}

/// Salt's `compare_keys`.
pub fn is_same_to_salt(one: &str, other: &str) -> bool {
    one.trim().lines().eq(other.trim().lines())
}

impl Outsiders {
    pub fn new(store: KeyStore, now: Timestamp) -> Self {
        Self {
            store,
            now,
            hints: HashMap::new(),
            written: Vec::new(),
            placed: HashMap::new(),
            open_files: Vec::new(),
        }
    }

    pub fn read(&self, folder: Folder, id: &MinionId) -> Option<String> {
        fs::read_to_string(self.store.path(folder, id)).ok()
    }

    /// The master's answer to a sign-in, with nothing between its reads and its write.
    pub fn sign_in(&mut self, id: &MinionId, text: &str, autosign: bool) {
        if self.read(Rejected, id).is_some() {
            return;
        }
        let accepted = self.read(Accepted, id);
        let folder = match accepted.clone().or(self.read(Pending, id)) {
            Some(known) if !is_same_to_salt(&known, text) => Denied,
            _ if accepted.is_some() => return,
            _ if autosign => Accepted,
            _ => Pending,
        };
        self.write_in_place(folder, id, text);
        self.announce_sign_in(folder, id, text);
    }

    /// The write of a Salt 3008 sign-in that found the id free a moment ago.
    pub fn finish_sign_in(&mut self, id: &MinionId, text: &str, autosign: bool) {
        let folder = if autosign { Accepted } else { Pending };
        self.store_as_3008(folder, id, text);
        self.announce_sign_in(folder, id, text);
    }

    /// The hint that the server takes from the `salt/auth` event.
    fn announce_sign_in(&self, folder: Folder, id: &MinionId, text: &str) {
        let presented = Vec::from_iter(KeyText::shown(text).map(|key| key.id()));
        self.hint(id, Hint { presented, took_for_free: folder != Denied, ..Hint::default() });
    }

    /// salt-cloud truncates the file, and writes to it `places` failpoints later.
    pub fn create_machine(&mut self, id: &MinionId, text: &str, places: usize) {
        self.note_destroyed(Accepted, id);
        let file = File::create(self.store.path(Accepted, id)).unwrap();
        self.hint(id, Hint::default());
        self.open_files.push(OpenFile { file, id: id.clone(), text: text.into(), places_left: places });
        self.write_open_files(0);
    }

    /// Lets `places` failpoints go by, and makes the writes that are then due.
    pub fn write_open_files(&mut self, places: usize) {
        for mut open in std::mem::take(&mut self.open_files) {
            open.places_left = open.places_left.saturating_sub(places);
            if open.places_left > 0 {
                self.open_files.push(open);
                continue;
            }
            open.file.write_all(open.text.as_bytes()).unwrap();
            self.note_written(Accepted, &open.id, &open.text);
        }
    }

    /// `salt-key -d`.
    pub fn delete_key(&mut self, id: &MinionId) {
        for folder in Folder::ALL {
            self.remove(folder, id);
        }
        self.hint(id, Hint { by_operator: true, ..Hint::default() });
    }

    /// `salt-key -a` or `-r`, for a file that exists.
    pub fn move_key(&mut self, id: &MinionId, from: Folder, to: Folder, is_3008: bool) {
        let text = self.read(from, id).unwrap();
        if is_3008 {
            self.remove(from, id);
            self.store_as_3008(to, id, &text);
        } else {
            self.note_destroyed(from, id);
            self.note_destroyed(to, id);
            fs::rename(self.store.path(from, id), self.store.path(to, id)).unwrap();
            self.note_written(to, id, &text);
        }
        self.hint(id, Hint { by_operator: true, ..Hint::default() });
    }

    pub fn remove(&mut self, folder: Folder, id: &MinionId) {
        self.note_destroyed(folder, id);
        if fs::remove_file(self.store.path(folder, id)).is_ok() {
            self.hint(id, Hint { deleted: folder == Accepted, ..Hint::default() });
        }
    }

    fn hint(&self, id: &MinionId, hint: Hint) {
        for hints in self.hints.values() {
            hints.add(id.clone(), hint.clone());
        }
    }

    fn store_as_3008(&mut self, folder: Folder, id: &MinionId, text: &str) {
        for folder in EXCLUSIVE {
            self.remove(folder, id);
        }
        let temporary = self.store.folder(folder).join("tmp3008");
        fs::write(&temporary, text).unwrap();
        fs::rename(&temporary, self.store.path(folder, id)).unwrap();
        self.note_written(folder, id, text);
    }

    fn write_in_place(&mut self, folder: Folder, id: &MinionId, text: &str) {
        self.note_destroyed(folder, id);
        let mut file = File::create(self.store.path(folder, id)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.set_modified(self.now.try_into().unwrap()).unwrap();
        self.note_written(folder, id, text);
    }

    fn note_written(&mut self, folder: Folder, id: &MinionId, text: &str) {
        self.written.push(Written { folder, id: id.clone(), text: text.into() });
        if folder == Accepted {
            self.placed.insert(id.clone(), text.into());
        }
        self.hint(id, Hint::default());
    }

    /// Only the text that is there now goes. One that saltward has displaced is still saltward's to keep.
    fn note_destroyed(&mut self, folder: Folder, id: &MinionId) {
        let found = self.read(folder, id);
        self.written.retain(|it| !(it.folder == folder && it.id == *id && Some(&it.text) == found.as_ref()));
        if folder == Accepted {
            self.open_files.retain(|open| open.id != *id);
        }
    }
}
