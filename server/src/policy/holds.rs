//! Which holds are kept, and for how long.
//!
//! Anyone who reaches the server can make one, so they are limited. But no hold ever gives way to a newer:
//! an operator who approves an id by name would then let in whoever had pushed the others out.

use std::time::Duration;

use crate::model::Hold;

/// A hold expires when its key has not asked for this long.
pub const LASTS: Duration = Duration::from_secs(7 * 86_400);

/// An unchanged hold is written again only this often, to show that it is still wanted.
const REFRESH: Duration = Duration::from_secs(600);

const MOST_OWN_FOR_ID: u64 = 5;
const MOST_OWN: u64 = 1000;

/// These two are doubled for a machine that has a valid token, so that strangers leave room for it.
const MOST_FOR_ID: u64 = 20;
const MOST_IN_ALL: u64 = 5000;

/// The holds that there are already. The asker's own are those from its address, with its token or with none.
#[derive(Clone, Copy, Debug, Default)]
pub struct HoldCounts {
    pub own_for_id: u64,
    pub for_id: u64,
    pub own: u64,
    pub all: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    LogAndSave,
    Save,
    Nothing,
}

/// A held agent asks every few seconds, and that must cost no write.
pub fn update(old: Option<&Hold>, new: &Hold) -> Update {
    match old.filter(|old| (&old.reason, &old.token, &old.shown) == (&new.reason, &new.token, &new.shown)) {
        None => Update::LogAndSave,
        Some(old) if new.last_asked - old.last_asked >= REFRESH => Update::Save,
        Some(_) => Update::Nothing,
    }
}

pub fn has_room(counts: HoldCounts, has_token: bool) -> bool {
    let share = 1 + u64::from(has_token);
    // A second key is always recorded, so that the first cannot pass for the only one that asked.
    counts.for_id == 1
        || (counts.own_for_id < MOST_OWN_FOR_ID
            && counts.own < MOST_OWN
            && counts.for_id < share * MOST_FOR_ID
            && counts.all < share * MOST_IN_ALL)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tests::{NOW, id, key};

    #[test]
    fn each_limit_admits_its_last_hold_and_no_more() {
        let none = HoldCounts::default();
        let limits: [(&dyn Fn(u64) -> HoldCounts, _, _); 4] = [
            (&|own_for_id| HoldCounts { own_for_id, for_id: own_for_id, ..none }, 5, 5),
            (&|own| HoldCounts { own, ..none }, 1000, 1000),
            (&|for_id| HoldCounts { for_id, ..none }, 20, 40),
            (&|all| HoldCounts { all, ..none }, 5000, 10_000),
        ];
        for (counts, without_token, with_token) in limits {
            for (most, has_token) in [(without_token, false), (with_token, true)] {
                assert_eq!([most - 1, most].map(|count| has_room(counts(count), has_token)), [true, false]);
            }
        }
    }

    #[test]
    fn a_hold_is_logged_when_it_changes_and_saved_again_after_ten_minutes() {
        let old = Hold::new(
            &id("web1"),
            key(0),
            "it is new".into(),
            crate::model::Now { listened: NOW, ..Default::default() },
        );
        let after = |seconds| Hold { last_asked: NOW + Duration::from_secs(seconds), ..old.clone() };
        for (old, new, expected) in [
            (None, after(0), Update::LogAndSave),
            (Some(&old), after(599), Update::Nothing),
            (Some(&old), after(600), Update::Save),
            (Some(&old), Hold { reason: "it is taken".into(), ..after(1) }, Update::LogAndSave),
            (Some(&old), Hold { token: Some("new".into()), ..after(1) }, Update::LogAndSave),
        ] {
            assert_eq!(update(old, &new), expected, "{new:?}");
        }
    }

    #[test]
    fn a_lone_hold_can_always_be_contested() {
        assert!(has_room(HoldCounts { own_for_id: 1, for_id: 1, own: 1000, all: 10_000 }, false));
    }
}
