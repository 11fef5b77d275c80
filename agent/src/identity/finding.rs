//! Comparing the machine with its baseline. Nothing here changes a file.

use std::time::{SystemTime, UNIX_EPOCH};

use saltward_base::{Failure, Kind, Result};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::MinionConfig;

use super::baseline::Baseline;
use super::rules::{self, Id, Key, Verdict};
use super::{Occasion, linux};
use crate::key_files::{Found, KeyFiles, PRIVATE};
use crate::key_kind::UNKNOWN_KIND;
use crate::state::{SavedKey, State};

pub struct Finding {
    pub verdict: Verdict,
    pub key: Key,
    pub id: Id,
    /// What the state should remember from now on.
    pub baseline: Baseline,
    /// The state had no baseline for this enrolment.
    pub is_first: bool,
    /// Why the verdict is [`Verdict::Undecided`].
    pub doubt: Option<Failure>,
}

impl Finding {
    /// `None` for a machine that has not enrolled. Also if Salt's files cannot be read: then nothing can be
    /// put back either, and whatever tries says why.
    pub fn of(salt: &MinionConfig, state: &State, occasion: Occasion) -> Option<Self> {
        let id = state.id.as_ref()?;
        let enrolled = state.enrolled.as_ref()?;
        Self::compare(salt, state, id, enrolled.id(), occasion).ok()
    }

    fn compare(
        salt: &MinionConfig,
        state: &State,
        enrolled_id: &MinionId,
        enrolled_key: Option<KeyId>,
        occasion: Occasion,
    ) -> Result<Self> {
        let now = seconds_of(SystemTime::now());
        let marks = linux::read_marks();
        let minion_id = salt.cached_id()?;
        let stored = state.baseline.clone().filter(|stored| stored.describes(enrolled_id, enrolled_key));
        let is_first = stored.is_none();
        let mut baseline = stored.unwrap_or_else(|| {
            Baseline::new(enrolled_id.clone(), enrolled_key, marks.clone(), minion_id.clone())
        });

        let written_at = KeyFiles(salt).written(PRIVATE).map_or(0, seconds_of);
        let is_restored = baseline.was_key_just_restored(written_at, now);
        let if_enrolled = if is_restored { Key::JustRestored } else { Key::Intact };
        let key = match occasion {
            Occasion::KeyIsKnown { key_on_disk: Some(key) } if Some(key) == enrolled_key => if_enrolled,
            _ => key_in_folder(salt, state, if_enrolled)?,
        };
        let id = id_in_files(salt, enrolled_id, baseline.minion_id.as_deref(), minion_id.as_deref())?;
        let verdict = if state.left && key == Key::Intact {
            Verdict::Same
        } else {
            rules::decide(key, id, baseline.host(&marks, now))
        };

        if verdict == Verdict::NewMinion
            && let Some(doubt) = hidden_files(salt, &baseline, key)
        {
            return Ok(Self { verdict: Verdict::Undecided, key, id, baseline, is_first, doubt: Some(doubt) });
        }

        match key {
            Key::Intact => {
                baseline.note_marks(&marks, now);
                baseline.key_mount = linux::mount_point_of(&salt.pki_dir);
            }
            Key::JustRestored => baseline.note_marks(&marks, now),
            Key::Removed => baseline.note_missing_key(now),
            Key::Changed => {}
        }
        // Until the minion starts again, the script that removed `minion_id` may yet remove the key.
        if id == Id::Intact || (id == Id::FileRemoved && occasion == Occasion::MinionStarts) {
            baseline.minion_id = minion_id;
        }
        Ok(Self { verdict, key, id, baseline, is_first, doubt: None })
    }
}

fn seconds_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Why the key or the id may only seem to be gone.
fn hidden_files(salt: &MinionConfig, baseline: &Baseline, key: Key) -> Option<Failure> {
    // The broken file may set `id` or `pki_dir`.
    if let Some(fault) = salt.sign_in.fault("bad-salt-config") {
        return Some(fault.clone());
    }
    let mount = baseline.key_mount.as_ref()?;
    (key == Key::Removed && !linux::is_mount_point(mount)).then(|| {
        Kind::Config
            .because(
                "not-mounted",
                format_args!("the minion's key was on {}, where nothing is mounted", mount.display()),
            )
            .next("Mount it. If this machine is a copy, start salt-minion, which makes a key of its own.")
    })
}

fn key_in_folder(salt: &MinionConfig, state: &State, if_enrolled: Key) -> Result<Key> {
    let files = KeyFiles(salt);
    if files.contents(PRIVATE)?.is_none_or(|pem| pem.is_empty()) {
        return Ok(Key::Removed);
    }
    let key = match files.inspect() {
        Ok(Found::Valid(key) | Found::Unusable(key) | Found::OddPublic(key)) => key,
        Err(failure) if failure.code != UNKNOWN_KIND => return Err(failure),
        _ => return Ok(Key::Changed),
    };
    let is_on_disk = |saved: &Option<SavedKey>| saved.as_ref().and_then(SavedKey::id) == Some(key.id());
    Ok(if is_on_disk(&state.enrolled) {
        if_enrolled
    } else if is_on_disk(&state.candidate) {
        // A key rotation was killed half way.
        Key::Intact
    } else {
        Key::Changed
    })
}

/// `before` and `now` are what `minion_id` held and holds.
fn id_in_files(
    salt: &MinionConfig,
    enrolled: &MinionId,
    before: Option<&str>,
    now: Option<&str>,
) -> Result<Id> {
    let is_another = |id: &str| id != enrolled.as_str();
    // What was there at the enrolment is an image's, and does not win over a grant.
    if salt.overrules_id_cache() && now != before && now.is_some_and(is_another) {
        return Ok(Id::Changed);
    }
    Ok(match salt.current_id()? {
        Some(current) if is_another(&current) => Id::Changed,
        None if !salt.looks_up_id() => Id::Removed,
        _ if before.is_some() && now.is_none() => Id::FileRemoved,
        _ => Id::Intact,
    })
}
