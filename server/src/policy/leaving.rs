//! Who, besides an operator, may end an incarnation: its own agent, and its pool's provisioner.

use saltward_proto::PoolName;

use super::liveness::Listening;
use crate::model::Incarnation;

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub incarnation: &'a Incarnation,
    /// The key does not show which machine is asking.
    pub key_is_ambiguous: bool,
    pub protected: bool,
    pub listening: Listening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Another machine would lose the key too.
    Clone,
    /// The same, perhaps: two more heartbeats will tell.
    Rival,
    SharedKey,
    OtherPool,
    Protected,
}

#[derive(Clone, Copy, Debug)]
pub enum Asker<'a> {
    /// With the asking machine's own run of the agent.
    Agent(Option<u64>),
    /// With the pool of its credential.
    Provisioner(&'a PoolName),
}

pub fn obstacle(facts: &Facts, asker: Asker) -> Option<Obstacle> {
    let Incarnation { life, end, pool, .. } = facts.incarnation;
    match (asker, end) {
        (Asker::Provisioner(own), _) if own != pool => Some(Obstacle::OtherPool),
        (Asker::Provisioner(_), None) if facts.protected => Some(Obstacle::Protected),
        (_, None) if life.is_clone(facts.listening.now) => Some(Obstacle::Clone),
        (_, Some(end)) if !end.how.is_for_silence() => None,
        (Asker::Agent(_), _) if facts.key_is_ambiguous => Some(Obstacle::SharedKey),
        (Asker::Agent(run), None) if life.has_rival(run, facts.listening) => Some(Obstacle::Rival),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Obstacle::{OtherPool, Protected, Rival, SharedKey};
    use super::*;
    use crate::model::tests::{NOW, ended, incarnation};
    use crate::model::{Ending, ListenTime};

    #[test]
    fn nobody_but_an_operator_ends_a_key_that_another_machine_may_need() {
        let (live, mut cloned) = (incarnation("web1", 0), incarnation("web1", 0));
        cloned.life.cloned_at = Some(NOW);
        let [silent, left] = [Ending::Silent, Ending::Left].map(|how| ended(cloned.clone(), how));
        let listening = Listening { now: NOW, since: ListenTime(0) };
        let plain = Facts { incarnation: &live, key_is_ambiguous: false, protected: false, listening };
        let doubtful = Facts { key_is_ambiguous: true, protected: true, ..plain };
        for (case, facts, run, agent, provisioner) in [
            ("its own run", plain, 9, None, None),
            ("another run", plain, 8, Some(Rival), None),
            (
                "a clone",
                Facts { incarnation: &cloned, ..plain },
                9,
                Some(Obstacle::Clone),
                Some(Obstacle::Clone),
            ),
            ("a shared key", Facts { key_is_ambiguous: true, ..plain }, 8, Some(SharedKey), None),
            ("protected", Facts { protected: true, ..plain }, 9, None, Some(Protected)),
            ("retired for silence", Facts { incarnation: &silent, ..plain }, 8, None, None),
            (
                "a shared key that may return",
                Facts { incarnation: &silent, ..doubtful },
                8,
                Some(SharedKey),
                None,
            ),
            ("gone for good", Facts { incarnation: &left, ..doubtful }, 8, None, None),
        ] {
            assert_eq!(
                (obstacle(&facts, Asker::Agent(Some(run))), obstacle(&facts, Asker::Provisioner(&live.pool))),
                (agent, provisioner),
                "{case}"
            );
            assert_eq!(obstacle(&facts, Asker::Provisioner(&PoolName::default())), Some(OtherPool), "{case}");
        }
    }
}
