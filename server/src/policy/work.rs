//! What a key store is owed when an id changes hands.

use saltward_proto::KeyId;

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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use Ending::{Replaced, Rotated};
    use Urgency::{AtOnce, Batched, Never};

    use super::*;
    use crate::model::tests::{NOW, incarnation};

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
