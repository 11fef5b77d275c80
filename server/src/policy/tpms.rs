//! When a TPM is bound to an id, and when that ends.

use saltward_proto::KeyId;

use super::tokens::Authority;
use crate::model::Ending;

/// The id's TPM once a key has taken it. The last machine's must not be able to take the id from this one.
pub fn after_new_key(bound: Option<KeyId>, shown: Option<KeyId>, is_same_machine: bool) -> Option<KeyId> {
    shown.or(bound.filter(|_| is_same_machine))
}

/// The same when the accepted key asks again. A copy of its disk may ask too, so the key alone binds nothing.
pub fn after_adoption(bound: Option<KeyId>, shown: Option<KeyId>, authority: &Authority) -> Option<KeyId> {
    match authority {
        Authority::Grant { .. } => shown.or(bound),
        Authority::Pool(_) | Authority::Proof { .. } => bound.or(shown),
        _ => bound,
    }
}

pub fn outlasts(how: Ending) -> bool {
    !how.is_a_removal() && how != Ending::Left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_stays_with_its_machine() {
        let [old, new] = [b"o", b"n"].map(|bytes| Some(KeyId::of(bytes)));
        for (bound, shown, is_same_machine, expected) in [
            (None, new, false, new),
            (old, new, false, new),
            (old, None, false, None),
            (old, None, true, old),
        ] {
            assert_eq!(after_new_key(bound, shown, is_same_machine), expected);
        }
        let grant = Authority::Grant { pool: Default::default(), by_provisioner: false, made: 1 };
        for (authority, when_unbound, when_bound) in
            [(Authority::None, None, old), (Authority::Pool(Default::default()), new, old), (grant, new, new)]
        {
            let after = [None, old].map(|bound| after_adoption(bound, new, &authority));
            assert_eq!(after, [when_unbound, when_bound], "{authority:?}");
        }
    }

    #[test]
    fn a_binding_outlasts_silence_and_ends_with_a_decision() {
        use Ending::*;
        assert!([Silent, Pruned, Gone, Replaced, Rotated].into_iter().all(outlasts));
        assert!(![Retired, Banned, Revoked, Vanished, Left].into_iter().any(outlasts));
    }
}
