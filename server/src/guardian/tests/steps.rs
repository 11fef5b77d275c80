//! What can happen in a random history.

use proptest::prelude::*;

use crate::model::PlatformState::{self, Gone, Running, Stopped};

pub const IDS: usize = 3;
pub const KEYS_EACH: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Proof {
    Nothing,
    Rubbish,
    PoolToken,
    /// The id's latest grant, or the one before.
    Grant {
        age: usize,
    },
    /// The platform has signed for one of the id's two machines.
    Platform {
        machine: usize,
    },
    Endorsement {
        by: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Well,
    /// The agent has crashed, or is cut off from the server. The minion answers.
    AgentCutOff,
    /// The minion has crashed, or is cut off from the master. The agent heartbeats.
    MinionCutOff,
    Dark,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// With a lost reply, the agent asks twice.
    Enrol {
        key: usize,
        proof: Proof,
        /// One of the id's two chips.
        tpm: Option<usize>,
        reply_lost: bool,
        /// As an agent does that is told to wait.
        asks_again: bool,
    },
    Grant,
    SignIn {
        key: usize,
    },
    Delete {
        reject: bool,
        noticed: bool,
    },
    Become(Condition),
    Pass {
        seconds: u32,
    },
    MoveClock {
        days: i64,
    },
    Restart,
    MasterDown(bool),
    Prune,
    /// The agent says so, and the machine goes dark.
    ShutDown,
    /// The inventory lists the id like that or not at all, true or not.
    Report(Option<PlatformState>),
}

pub fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let proof = prop_oneof![
        3 => Just(Proof::Nothing),
        1 => Just(Proof::Rubbish),
        4 => Just(Proof::PoolToken),
        3 => (0..2_usize).prop_map(|machine| Proof::Platform { machine }),
        3 => (0..2_usize).prop_map(|age| Proof::Grant { age }),
        2 => (0..KEYS_EACH).prop_map(|by| Proof::Endorsement { by }),
    ];
    let condition = proptest::sample::select(vec![
        Condition::Well,
        Condition::AgentCutOff,
        Condition::MinionCutOff,
        Condition::Dark,
        Condition::Dark,
    ]);
    let tpm = proptest::sample::select(vec![None, None, Some(0), Some(0), Some(0), Some(1)]);
    let listed = proptest::sample::select(vec![None, Some(Running), Some(Stopped), Some(Gone)]);
    let step = prop_oneof![
        16 => (0..KEYS_EACH, proof, tpm, any::<bool>(), proptest::bool::weighted(0.2)).prop_map(
            |(key, proof, tpm, reply_lost, asks_again)| Step::Enrol { key, proof, tpm, reply_lost, asks_again }
        ),
        3 => Just(Step::Grant),
        3 => (0..KEYS_EACH).prop_map(|key| Step::SignIn { key }),
        1 => any::<(bool, bool, bool)>().prop_map(|(a, b, noticed)| Step::Delete { reject: a && b, noticed }),
        5 => condition.prop_map(Step::Become),
        6 => (1..10_u32).prop_map(|seconds| Step::Pass { seconds }),
        1 => (-400..400_i64).prop_map(|days| Step::MoveClock { days }),
        1 => Just(Step::Restart),
        1 => (0..4).prop_map(|n| Step::MasterDown(n == 0)),
        1 => Just(Step::Prune),
        2 => Just(Step::ShutDown),
        3 => listed.prop_map(Step::Report),
    ];
    proptest::collection::vec((0..IDS, step), 20..80)
}
