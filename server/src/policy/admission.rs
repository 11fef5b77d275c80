//! `admit`: the enrolment table for a key that comes with a fresh grant, and that no machine has proved to hold.

use super::enrolment::{self, Claim, Decision, Facts, HoldReason, Refusal};
use super::tokens::Authority;
use crate::model::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Accept,
    Replace,
    Unchanged,
    KeyOfAnotherId,
    /// An enrolment would be held. Nobody would ask again, so nothing is.
    NeedsOperator(HoldReason),
    Refuse(Refusal),
}

pub fn decide(claim: &Claim, facts: &Facts) -> Admission {
    let holder = facts.holder.as_ref();
    let is_other_pool = holder.is_some_and(|holder| {
        matches!(&claim.authority, Authority::Grant { pool, by_provisioner: true, .. } if *pool != holder.incarnation.pool)
    });
    match enrolment::decide(claim, facts) {
        Decision::Refuse(refusal) => Admission::Refuse(refusal),
        Decision::Hold(reason) => Admission::NeedsOperator(reason),
        // Rows 2 and 4 trust whoever has the private key. A public one is known to anybody.
        _ if is_other_pool => Admission::NeedsOperator(HoldReason::OtherPool),
        Decision::Adopt if holder.is_some_and(|holder| holder.file == File::Intact) => Admission::Unchanged,
        _ if facts.key_of_another_id => Admission::KeyOfAnotherId,
        _ if holder.is_some() => Admission::Replace,
        _ => Admission::Accept,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tests::{NOW, incarnation, key};
    use crate::policy::Pool;
    use crate::policy::enrolment::{Bar, Holder};
    use crate::policy::liveness::Listening;

    #[test]
    fn a_public_key_gets_what_a_grant_would_and_never_an_id_of_another_pool() {
        let free = Facts {
            bar: None,
            holder: None,
            autorejected: false,
            past: None,
            key_of_another_id: false,
            masters_disagree: false,
            listening: Listening { now: NOW, since: NOW },
        };
        let taken = |number, file| {
            let (incarnation, pool) = (incarnation("web1", number), Pool::default());
            let holder = Holder {
                incarnation,
                pool,
                file,
                shares_key: false,
                protected: true,
                is_gone: false,
                halt: None,
                ping: None,
            };
            Facts { holder: Some(holder), ..free.clone() }
        };
        let (other_pool, overwritten) =
            (Admission::NeedsOperator(HoldReason::OtherPool), File::Overwritten(Some(key(0).id())));
        for (facts, pool, expected) in [
            (free.clone(), "web", Admission::Accept),
            (taken(1, File::Intact), "web", Admission::Replace),
            (taken(1, File::Intact), "db", other_pool),
            (taken(0, File::Intact), "web", Admission::Unchanged),
            (taken(0, File::Intact), "db", other_pool),
            (taken(1, overwritten), "web", Admission::Replace),
            (taken(1, overwritten), "db", other_pool),
            (Facts { key_of_another_id: true, ..free.clone() }, "web", Admission::KeyOfAnotherId),
            (Facts { autorejected: true, ..free.clone() }, "web", Admission::Refuse(Refusal::Autorejected)),
            (
                Facts { bar: Some(Bar::Declined), ..free.clone() },
                "web",
                Admission::Refuse(Refusal::Barred(Bar::Declined)),
            ),
            (
                Facts { masters_disagree: true, ..free.clone() },
                "web",
                Admission::NeedsOperator(HoldReason::MastersDisagree),
            ),
        ] {
            let authority = Authority::Grant { pool: pool.parse().unwrap(), by_provisioner: true, made: 99 };
            let claim = Claim {
                key: key(0).id(),
                authority,
                endorsed_by: None,
                first_asked: NOW,
                run: None,
                is_repeat: false,
            };
            assert_eq!(decide(&claim, &facts), expected, "{facts:?}");
        }
    }
}
