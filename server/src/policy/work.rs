//! What a key store is owed when an id changes hands, or when it joins others.

use saltward_proto::KeyId;
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::aes;
use crate::model::{Ending, ListenTime, Liveness, Urgency, Work};

/// A key takes the id, and the `old` holder ends `how`. It `is_back` if it was the id's last key too.
pub fn for_new_key(old: Option<&Liveness>, how: Ending, is_back: bool, now: ListenTime) -> Work {
    let rotation = old.map(|life| aes::urgency(how, life, now)).unwrap_or_default();
    // A machine that changes its key, or comes back, is still the machine that the cached data describes.
    Work { forget_cache: how != Ending::Rotated && !is_back, rotation, ..Work::ACCEPT }
}

pub fn for_removal(life: &Liveness, how: Ending, now: ListenTime) -> Work {
    Work { set_accepted: true, forget_cache: true, rotation: aes::urgency(how, life, now), ..Work::NOTHING }
}

/// A store that accepts `found` has to follow the registry's `holder` after all.
pub fn for_overruled_store(found: Option<KeyId>, holder: Option<KeyId>) -> Work {
    let is_displaced = found.is_some() && found != holder;
    let rotation = if is_displaced { Urgency::AtOnce } else { Urgency::Never };
    Work { forget_cache: is_displaced, rotation, rejected: holder.map(|_| false), ..Work::ACCEPT }
}

/// What becomes of one id in the store of a master that joins others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joining {
    /// The observer judges it as it does any file.
    Judge,
    Fill,
    Diverge,
}

/// A store that accepts no key at all is filled. In any other, a difference may be someone's decision.
pub fn for_joining_store(
    files: &KeyFiles,
    holder: Option<KeyId>,
    is_banned: bool,
    is_empty: bool,
) -> Joining {
    match files.key(Folder::Accepted).map(KeyText::id) {
        found if found == holder || is_banned => Joining::Judge,
        _ if is_empty && !files.is_rejected() => Joining::Fill,
        _ => Joining::Diverge,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use Ending::{Replaced, Rotated};
    use Urgency::{AtOnce, Batched, Never};

    use super::*;
    use crate::model::tests::{NOW, files, incarnation, key};

    #[test]
    fn the_cache_goes_for_another_machine_and_the_aes_key_at_once_for_a_live_one() {
        let (life, later) = (incarnation("web1", 0).life, NOW + Duration::from_secs(86_400));
        for (work, expected) in [
            (for_new_key(None, Replaced, false, NOW), (true, Never)),
            (for_new_key(None, Replaced, true, NOW), (false, Never)),
            (for_new_key(Some(&life), Replaced, false, NOW), (true, AtOnce)),
            (for_new_key(Some(&life), Replaced, false, later), (true, Batched)),
            (for_new_key(Some(&life), Rotated, false, NOW), (false, AtOnce)),
            (for_removal(&life, Ending::Left, NOW), (true, Batched)),
            (for_removal(&life, Ending::Banned, later), (true, AtOnce)),
        ] {
            assert_eq!((work.set_accepted, (work.forget_cache, work.rotation)), (true, expected));
        }
    }

    #[test]
    fn a_joining_store_is_written_only_where_it_has_no_view_of_its_own() {
        let (ours, theirs, rejected) = ((Folder::Accepted, 0), (Folder::Accepted, 1), (Folder::Rejected, 0));
        for (found, has_holder, is_banned, is_empty, expected) in [
            (vec![ours], true, false, false, Joining::Judge),
            (vec![theirs], true, true, false, Joining::Judge),
            (vec![theirs], true, false, false, Joining::Diverge),
            (vec![theirs], false, false, false, Joining::Diverge),
            (vec![], true, false, false, Joining::Diverge),
            (vec![], true, false, true, Joining::Fill),
            (vec![rejected], true, false, true, Joining::Diverge),
        ] {
            let holder = has_holder.then(|| key(0).id());
            assert_eq!(for_joining_store(&files(&found), holder, is_banned, is_empty), expected, "{found:?}");
        }
    }

    #[test]
    fn an_overruled_store_forgets_only_a_machine_that_it_had_let_in() {
        let [ours, theirs] = [b"a", b"b"].map(|bytes| Some(KeyId::of(bytes)));
        for (found, holder, expected) in [
            (None, ours, (false, Never, Some(false))),
            (theirs, ours, (true, AtOnce, Some(false))),
            (theirs, None, (true, AtOnce, None)),
        ] {
            let work = for_overruled_store(found, holder);
            assert_eq!((work.forget_cache, work.rotation, work.rejected), expected);
        }
    }
}
