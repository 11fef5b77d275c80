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

/// `run` is the asking machine's own run of the agent.
pub fn for_agent(facts: &Facts, run: Option<u64>) -> Option<Obstacle> {
    let Incarnation { life, end, .. } = facts.incarnation;
    match end {
        None if life.is_clone(facts.listening.now) => Some(Obstacle::Clone),
        Some(end) if !end.how.is_for_silence() => None,
        _ if facts.key_is_ambiguous => Some(Obstacle::SharedKey),
        None if life.has_rival(run, facts.listening) => Some(Obstacle::Rival),
        _ => None,
    }
}

/// `pool` is that of the provisioner's credential.
pub fn for_provisioner(facts: &Facts, pool: &PoolName) -> Option<Obstacle> {
    match facts.incarnation.end {
        _ if facts.incarnation.pool != *pool => Some(Obstacle::OtherPool),
        None if facts.protected => Some(Obstacle::Protected),
        None if facts.incarnation.life.is_clone(facts.listening.now) => Some(Obstacle::Clone),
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
                (for_agent(&facts, Some(run)), for_provisioner(&facts, &live.pool)),
                (agent, provisioner),
                "{case}"
            );
            assert_eq!(for_provisioner(&facts, &PoolName::default()), Some(OtherPool), "{case}");
        }
    }
}
