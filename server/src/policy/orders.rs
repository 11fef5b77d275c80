//! What an operator's order means for one id. An order for many ids never undoes a decision about one.

use saltward_proto::KeyId;
use saltward_salt::KeyText;

use crate::api::{Loss, RestoreSince};
use crate::model::{Ending, File, Incarnation, Rule};

/// An order that names a key concerns only that one. Without, it concerns any, and a missing one too.
pub fn concerns(named: Option<KeyId>, key: Option<&KeyText>) -> bool {
    named.is_none() || key.map(KeyText::id) == named
}

/// The keys that an operator chooses among. The holder's is one only if it `is_contested`: between two keys that
/// masters accept, neither is the obvious choice.
pub fn choices(mut applicants: Vec<KeyText>, holder: Option<&KeyText>, is_contested: bool) -> Vec<KeyText> {
    applicants.retain(|key| Some(key.id()) != holder.map(KeyText::id));
    applicants.into_iter().chain(holder.filter(|_| is_contested).cloned()).collect()
}

/// What `restore` with no fingerprint means in `history`, latest first. Restoring again must not swap two keys back.
pub fn to_restore(history: &[Incarnation], file: File, holder_was_restored: bool) -> Option<&Incarnation> {
    let holder = history.iter().find(|it| it.end.is_none());
    holder
        .filter(|_| file != File::Intact || holder_was_restored)
        .or(history.iter().find(|it| it.end.is_some()))
}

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
        Ending::Gone => Some(Loss::Gone),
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
    use crate::model::tests::{ended, incarnation, key};

    fn keys() -> [Option<KeyId>; 2] {
        [b"a", b"b"].map(|bytes| Some(KeyId::of(bytes)))
    }

    #[test]
    fn a_fingerprint_narrows_an_order_to_that_key() {
        let (named, other) = (key(0), key(1));
        let keys = [Some(&named), Some(&other), None];
        assert_eq!(keys.map(|key| concerns(None, key)), [true; 3]);
        assert_eq!(keys.map(|key| concerns(Some(named.id()), key)), [true, false, false]);
    }

    #[test]
    fn the_holder_is_a_choice_only_when_masters_disagree() {
        let (held, other) = (key(0), key(1));
        for (holder, is_contested, expected) in [
            (None, false, vec![0, 1]),
            (None, true, vec![0, 1]),
            (Some(&held), false, vec![1]),
            (Some(&held), true, vec![1, 0]),
        ] {
            let chosen = choices(vec![held.clone(), other.clone()], holder, is_contested);
            assert_eq!(chosen, expected.into_iter().map(key).collect::<Vec<_>>());
        }
    }

    #[test]
    fn restore_means_the_last_key_that_went_unless_the_holder_needs_it_or_just_had_it() {
        let [third, second, first] = [3, 2, 1].map(|number| incarnation("web1", number));
        let history = [third, ended(second, Ending::Replaced), ended(first, Ending::Replaced)];
        for (history, file, was_restored, expected) in [
            (&history[..], File::Intact, false, Some(2)),
            (&history[..], File::Intact, true, Some(3)),
            (&history[..], File::Vanished, false, Some(3)),
            (&history[..], File::Overwritten(None), false, Some(3)),
            (&history[1..], File::Intact, false, Some(2)),
            (&history[..1], File::Intact, false, None),
        ] {
            assert_eq!(to_restore(history, file, was_restored).map(|it| it.began), expected, "{file:?}");
        }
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
            (Ending::Gone, [BringBack, Ignore, Ignore]),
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
                entries: None,
            };
            assert_eq!(flags.map(|flags| restoring(&order(flags), how)), expected, "{how:?}");
        }
    }

    #[test]
    fn unban_of_one_key_leaves_the_id_and_other_keys_banned() {
        let [a, b] = keys().map(Option::unwrap);
        let rules = [Rule::BanId, Rule::BanKey(a), Rule::BanKey(b), Rule::Decline(a), Rule::Protect];
        assert_eq!(rules.map(|rule| is_lifted(rule, None)), [true, true, true, true, false]);
        assert_eq!(rules.map(|rule| is_lifted(rule, Some(a))), [false, true, false, true, false]);
    }
}
