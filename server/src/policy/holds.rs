//! Whether there is room for another hold.
//!
//! Anyone who reaches the server can make one, so they are limited. But no hold ever gives way to a newer:
//! an operator who approves an id by name would then let in whoever had pushed the others out.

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

pub fn has_room(crowd: HoldCounts, has_token: bool) -> bool {
    let share = 1 + u64::from(has_token);
    // A second key is always recorded, so that the first cannot pass for the only one that asked.
    crowd.for_id == 1
        || (crowd.own_for_id < MOST_OWN_FOR_ID
            && crowd.own < MOST_OWN
            && crowd.for_id < share * MOST_FOR_ID
            && crowd.all < share * MOST_IN_ALL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_last_hold_and_no_more() {
        let none = HoldCounts::default();
        let limits: [(&dyn Fn(u64) -> HoldCounts, _, _); 4] = [
            (&|own_for_id| HoldCounts { own_for_id, for_id: own_for_id, ..none }, 5, 5),
            (&|own| HoldCounts { own, ..none }, 1000, 1000),
            (&|for_id| HoldCounts { for_id, ..none }, 20, 40),
            (&|all| HoldCounts { all, ..none }, 5000, 10_000),
        ];
        for (crowd, without_token, with_token) in limits {
            for (most, has_token) in [(without_token, false), (with_token, true)] {
                assert_eq!([most - 1, most].map(|count| has_room(crowd(count), has_token)), [true, false]);
            }
        }
    }

    #[test]
    fn a_lone_hold_can_always_be_contested() {
        assert!(has_room(HoldCounts { own_for_id: 1, for_id: 1, own: 1000, all: 10_000 }, false));
    }
}
