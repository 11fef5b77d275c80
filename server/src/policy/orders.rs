//! What an operator's order means for one id. An order for many ids never undoes a decision about one.

use saltward_proto::KeyId;

use super::enrolment::Bar;
use crate::api::{Loss, RestoreSince};
use crate::model::{Ending, File, Rule};

/// An id for which some key waits, or about which the masters disagree.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub file: File,
    pub has_holder: bool,
    /// What each store that disagrees accepts.
    pub disagreeing: Vec<Option<KeyId>>,
    /// How a key that waits for the id ended, if someone decided that.
    pub applicant_ended: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Vanished,
    Taken,
    KeyEnded(Ending),
}

/// `approve --match` takes only an id that is free: a glob is too blunt to replace a key.
pub fn skip_in_bulk(candidate: &Candidate) -> Option<Skip> {
    match candidate {
        Candidate { file: File::Vanished, .. } => Some(Skip::Vanished),
        _ if candidate.has_holder || !candidate.disagreeing.is_empty() => Some(Skip::Taken),
        _ => candidate.applicant_ended.map(Skip::KeyEnded),
    }
}

/// `approve --missing` settles a disagreement only if there is one key, which some masters lack.
pub fn needs_no_choice(candidate: &Candidate) -> bool {
    let mut keys = candidate.disagreeing.iter().flatten();
    match keys.next() {
        None => candidate.has_holder,
        Some(first) => {
            !candidate.has_holder && keys.all(|key| key == first) && candidate.applicant_ended.is_none()
        }
    }
}

/// An operator's newer word overrules a decline, but a ban or a rejection has to be lifted first.
pub fn stops_an_operator(bar: Bar) -> bool {
    bar != Bar::Declined
}

/// What `restore --since` does with a key that went in that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restoring {
    BringBack,
    /// It says how to bring this one back.
    Explain,
    Ignore,
}

pub fn restoring(order: &RestoreSince, how: Ending) -> Restoring {
    let loss = match how {
        Ending::Vanished => Some(Loss::Vanished),
        Ending::Pruned => Some(Loss::Pruned),
        Ending::Silent => Some(Loss::Silent),
        Ending::Revoked if order.include_deleted => return Restoring::BringBack,
        Ending::Revoked => return Restoring::Explain,
        _ => None,
    };
    match order.only {
        Some(only) if Some(only) != loss => Restoring::Ignore,
        _ if loss.is_some() => Restoring::BringBack,
        _ => Restoring::Explain,
    }
}

/// Whether `unban`, of one key or of the whole id, lifts `rule`.
pub fn is_lifted(rule: Rule, key: Option<KeyId>) -> bool {
    match rule {
        Rule::BanKey(barred) | Rule::Decline(barred) => key.is_none_or(|key| key == barred),
        Rule::BanId => key.is_none(),
        Rule::Protect => false,
    }
}

#[cfg(test)]
mod tests {
    use saltward_base::span::Span;

    use super::Restoring::{BringBack, Explain, Ignore};
    use super::*;

    fn keys() -> [Option<KeyId>; 2] {
        [b"a", b"b"].map(|bytes| Some(KeyId::of(bytes)))
    }

    #[test]
    fn a_glob_approves_only_what_needs_no_judgement() {
        let ([a, b], revoked) = (keys(), Some(Ending::Revoked));
        for (file, has_holder, disagreeing, applicant_ended, in_bulk, as_missing) in [
            (File::Intact, false, vec![], None, None, false),
            (File::Intact, false, vec![], revoked, Some(Skip::KeyEnded(Ending::Revoked)), false),
            (File::Vanished, true, vec![b], None, Some(Skip::Vanished), false),
            (File::Intact, true, vec![None], None, Some(Skip::Taken), true),
            (File::Intact, true, vec![None, a], None, Some(Skip::Taken), false),
            (File::Intact, false, vec![a, a], None, Some(Skip::Taken), true),
            (File::Intact, false, vec![a, b], None, Some(Skip::Taken), false),
            (File::Intact, false, vec![a], revoked, Some(Skip::Taken), false),
        ] {
            let candidate = Candidate { file, has_holder, disagreeing, applicant_ended };
            assert_eq!(
                (skip_in_bulk(&candidate), needs_no_choice(&candidate)),
                (in_bulk, as_missing),
                "{candidate:?}"
            );
        }
    }

    #[test]
    fn restore_since_undoes_no_decision_about_one_key() {
        // With no flag, with --only pruned, and with that and --include-deleted.
        let flags = [(None, false), (Some(Loss::Pruned), false), (Some(Loss::Pruned), true)];
        for (how, expected) in [
            (Ending::Pruned, [BringBack, BringBack, BringBack]),
            (Ending::Silent, [BringBack, Ignore, Ignore]),
            (Ending::Vanished, [BringBack, Ignore, Ignore]),
            (Ending::Revoked, [Explain, Explain, BringBack]),
            (Ending::Retired, [Explain, Ignore, Ignore]),
            (Ending::Left, [Explain, Ignore, Ignore]),
            (Ending::Banned, [Explain, Ignore, Ignore]),
        ] {
            let order = |(only, include_deleted)| RestoreSince {
                since: Span::seconds(1),
                glob: None,
                only,
                include_deleted,
            };
            assert_eq!(flags.map(|flags| restoring(&order(flags), how)), expected, "{how:?}");
        }
    }

    #[test]
    fn approving_overrules_only_a_decline() {
        let bars = [Bar::IdBanned, Bar::KeyBanned, Bar::Rejected, Bar::Declined];
        assert_eq!(bars.map(stops_an_operator), [true, true, true, false]);
    }

    #[test]
    fn unban_of_one_key_leaves_the_id_and_other_keys_banned() {
        let [a, b] = keys().map(Option::unwrap);
        let rules = [Rule::BanId, Rule::BanKey(a), Rule::BanKey(b), Rule::Decline(a), Rule::Protect];
        assert_eq!(rules.map(|rule| is_lifted(rule, None)), [true, true, true, true, false]);
        assert_eq!(rules.map(|rule| is_lifted(rule, Some(a))), [false, true, false, true, false]);
    }
}
