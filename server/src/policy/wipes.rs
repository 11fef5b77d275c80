//! Telling a lost disk from an operator's deletions.

use std::time::Duration;

use super::outside::SETTLE;

const FEWEST_IN_A_WIPE: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub gone: usize,
    pub accepted: usize,
    /// The folder of accepted keys is missing, or is no folder.
    pub folder_is_lost: bool,
}

/// What else a starting server knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct AtStart {
    pub store_is_empty: bool,
    /// The registry is a backup, or other masters use it too.
    pub may_be_a_new_host: bool,
    /// The last server stopped before an operator had settled a wipe.
    pub was_wiped: bool,
}

/// Whether so many accepted keys went at once that a lost disk is likelier than a decision.
pub fn is_wipe(Losses { gone, accepted, folder_is_lost }: Losses) -> bool {
    folder_is_lost || (gone >= FEWEST_IN_A_WIPE && gone * 2 > accepted) || (gone >= 2 && gone == accepted)
}

pub fn is_wipe_at_start(losses: Losses, start: AtStart) -> bool {
    is_wipe(losses) || start.was_wiped || (start.store_is_empty && start.may_be_a_new_host)
}

/// While many keys are still going, none is believed to be deleted, since they may add up to a wipe.
pub fn is_mass_deletion_in_progress(missing: usize, since_the_last: Duration) -> bool {
    missing >= FEWEST_IN_A_WIPE && since_the_last < SETTLE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wipe_is_more_than_half_and_at_least_ten_or_else_all() {
        for (gone, accepted, expected) in [
            (0, 0, false),
            (1, 1, false),
            (2, 2, true),
            (9, 10, false),
            (10, 19, true),
            (10, 20, false),
            (51, 100, true),
        ] {
            assert_eq!(
                is_wipe(Losses { gone, accepted, folder_is_lost: false }),
                expected,
                "{gone} of {accepted}"
            );
        }
        assert!(is_wipe(Losses { gone: 1, accepted: 100, folder_is_lost: true }));
    }

    #[test]
    fn at_start_one_key_is_a_wipe_on_a_new_host_or_after_an_unsettled_one() {
        let (one, usual) = (Losses { gone: 1, accepted: 1, folder_is_lost: false }, AtStart::default());
        for (start, expected) in [
            (AtStart { store_is_empty: true, ..usual }, false),
            (AtStart { may_be_a_new_host: true, ..usual }, false),
            (AtStart { store_is_empty: true, may_be_a_new_host: true, ..usual }, true),
            (AtStart { was_wiped: true, ..usual }, true),
        ] {
            assert_eq!(is_wipe_at_start(one, start), expected, "{start:?}");
        }
    }

    #[test]
    fn ten_missing_keys_are_not_believed_until_no_more_go() {
        let cases = [(9, 0), (10, 1999), (10, 2000)];
        let waits = cases
            .map(|(missing, millis)| is_mass_deletion_in_progress(missing, Duration::from_millis(millis)));
        assert_eq!(waits, [false, true, false]);
    }
}
