//! Row 2 of the enrolment table: an agent proves the key that has the id already.

use saltward_salt::{Folder, KeyFiles, KeyText};

use crate::model::{Incarnation, Origin, Proven, TokenRecord, Work};

/// What `known` becomes, or `None` if it stays as it is. `key` is the form that the minion sends.
pub fn adopt(
    known: &Incarnation,
    key: &KeyText,
    token: Option<&TokenRecord>,
    proof: Option<&Proven>,
) -> Option<Incarnation> {
    // Only a new token or a first proof may set the pool, or a retry would undo an operator's "pool set".
    let new_token = token.filter(|token| known.token.as_ref() != Some(&token.id));
    let first_proof = proof.filter(|_| known.origin.proof.is_none());
    let new_pool = new_token.map(|token| &token.pool).or(first_proof.map(|proof| &proof.pool));
    let pool = new_pool.filter(|_| known.pool.is_default()).unwrap_or(&known.pool).clone();
    // A disk can move to another machine.
    let origin = Origin {
        proof: proof.map(|it| it.attested.clone()).or(known.origin.proof.clone()),
        ..known.origin.clone()
    };
    let token = new_token.map(|token| token.id.clone()).or(known.token.clone());
    let grant = new_token.and_then(TokenRecord::id_if_grant).or(known.grant.clone());
    let is_news =
        !known.managed || new_token.is_some() || origin != known.origin || !key.reads_the_same(&known.key);
    let (key, managed, unexplained) = (key.clone(), true, false);
    is_news.then(|| Incarnation { key, pool, token, grant, managed, unexplained, origin, ..known.clone() })
}

/// What the id's files need before the minion can sign in with `key`.
pub fn work(was_managed: bool, key: &KeyText, files: &KeyFiles) -> Option<Work> {
    let can_sign_in = files.key(Folder::Accepted).is_some_and(|accepted| accepted.reads_the_same(key))
        && !files.has(Folder::Pending)
        && !files.has(Folder::Rejected);
    // Another machine's denied key does no harm, and an operator may be about to approve it.
    let clear_denied = files.has(Folder::Denied)
        && (!was_managed || files.key(Folder::Denied).map(KeyText::id) == Some(key.id()));
    (!can_sign_in || clear_denied).then_some(Work { clear_denied, ..Work::ACCEPT })
}

#[cfg(test)]
mod tests {
    use Folder::{Accepted, Denied, Pending};

    use super::*;
    use crate::model::tests::{files, grant, incarnation, key, other_form};

    #[test]
    fn only_a_new_token_moves_a_minion_and_only_out_of_the_default_pool() {
        let token = TokenRecord { pool: "db".parse().unwrap(), ..grant("new", 1, None) };
        for (managed, pool, came_with, shown, expected) in [
            (false, "default", None, None, Some(("default", None))),
            (false, "default", None, Some(&token), Some(("db", Some("new")))),
            (true, "default", Some("old"), Some(&token), Some(("db", Some("new")))),
            (true, "web", Some("old"), Some(&token), Some(("web", Some("new")))),
            (true, "default", Some("new"), Some(&token), None),
            (true, "web", Some("old"), None, None),
        ] {
            let (pool, token) = (pool.parse().unwrap(), came_with.map(String::from));
            let known = Incarnation { managed, pool, token, unexplained: !managed, ..incarnation("web1", 0) };
            let adopted = adopt(&known, &key(0), shown, None);
            assert!(adopted.iter().all(|it| it.managed && !it.unexplained));
            let expected = expected.map(|(pool, token)| (pool.parse().unwrap(), token.map(String::from)));
            assert_eq!(adopted.map(|it| (it.pool, it.token)), expected, "{known:?}");
        }
    }

    #[test]
    fn a_first_proof_moves_a_minion_as_a_token_does_and_a_later_one_only_names_its_machine() {
        let proof = |machine: &str| Proven {
            attested: crate::model::Attested { rule: "db".into(), machine: machine.into() }.into(),
            pool: "db".parse().unwrap(),
        };
        let known = Incarnation { pool: Default::default(), ..incarnation("web1", 0) };
        let first = adopt(&known, &key(0), None, Some(&proof("i-1"))).unwrap();
        assert_eq!((first.pool.as_str(), &first.origin.proof), ("db", &Some(proof("i-1").attested)));
        let moved_back = Incarnation { pool: Default::default(), ..first };
        assert!(adopt(&moved_back, &key(0), None, Some(&proof("i-1"))).is_none());
        let later = adopt(&moved_back, &key(0), None, Some(&proof("i-2"))).unwrap();
        assert_eq!((later.pool.as_str(), later.origin.proof), ("default", Some(proof("i-2").attested)));
    }

    #[test]
    fn the_agents_form_of_the_key_is_taken_over() {
        let form = other_form(&key(0));
        assert_eq!(adopt(&incarnation("web1", 0), &form, None, None).map(|it| it.key), Some(form.clone()));
        assert!(work(true, &form, &files(&[(Accepted, 0)])).is_some());
    }

    #[test]
    fn files_are_changed_only_where_they_lock_the_minion_out() {
        let keep_denied = Work { clear_denied: false, ..Work::ACCEPT };
        for (was_managed, found, expected) in [
            (true, &[(Accepted, 0)][..], None),
            (true, &[], Some(keep_denied)),
            (true, &[(Accepted, 0), (Pending, 1), (Denied, 1)], Some(keep_denied)),
            (true, &[(Accepted, 0), (Denied, 1)], None),
            (true, &[(Accepted, 0), (Denied, 0)], Some(Work::ACCEPT)),
            (false, &[(Accepted, 0), (Denied, 1)], Some(Work::ACCEPT)),
        ] {
            assert_eq!(work(was_managed, &key(0), &files(found)), expected, "{was_managed} {found:?}");
        }
    }
}
