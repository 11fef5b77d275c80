//! What can happen in a contested history.

use proptest::prelude::*;
use saltward_salt::Folder;

use super::stranger::{self, Text};

/// More than two batches.
pub const IDS: usize = 5;
pub const KEYS_EACH: usize = 3;

/// An id, and one of its honest machines.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub id: usize,
    pub key: usize,
}

/// What saltward is asked to do. An operator names a key by its honest machine's whole fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Enrol,
    /// An agent asks with its key alone.
    Return,
    StrangerEnrols,
    Leave,
    Admit,
    Approve,
    /// For the ids under which the stranger has shown nothing that is a key by itself.
    ApproveAll,
    Decline,
    DeclineAll,
    Retire,
    RetireAll,
    BanId,
    BanKey,
    UnbanId,
    UnbanKey,
    RestoreLast,
    RestoreKey,
    RestoreSince,
    Prune,
    PruneFiles(Folder),
    Resume,
    /// The races come in the last of these seconds. A change is judged in the third after it.
    Pass(u32),
    Restart,
}

/// What someone else does to the files.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    /// With a key that nobody has seen. It writes so many failpoints after it has truncated the file.
    SaltCloud {
        places: usize,
    },
    SaltKeyDelete,
    /// It takes an honest key that is pending or denied.
    SaltKeyAccept {
        is_3008: bool,
    },
    SaltKeyReject {
        is_3008: bool,
    },
    RemoveFile,
    SignIn {
        autosign: bool,
    },
    /// Salt 3008 found the id free a moment ago. The key is one that nobody has seen, or the machine's.
    LateSignIn {
        is_new: bool,
        autosign: bool,
    },
    /// The known key is the machine's, or that of the same machine of the next id.
    Stranger {
        text: Text,
        is_of_next_id: bool,
        is_late: bool,
    },
}

/// An act at a failpoint of a command.
#[derive(Clone, Copy, Debug)]
pub struct Race {
    pub place: usize,
    pub master: usize,
    pub machine: Machine,
    pub act: Act,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// The server is killed at the failpoint `kill`, if it gets so far. The count goes on while it starts again.
    Run {
        command: Command,
        races: Vec<Race>,
        kill: Option<usize>,
    },
    Outside(Act),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub master: usize,
    pub machine: Machine,
    pub action: Action,
}

fn machines() -> impl Strategy<Value = Machine> {
    // Most steps meet on a few ids and keys, since one step seldom does harm alone.
    let id = prop_oneof![2 => Just(0), 2 => 0..IDS];
    let key = prop_oneof![1 => Just(0), 3 => 0..KEYS_EACH];
    (id, key).prop_map(|(id, key)| Machine { id, key })
}

fn commands() -> impl Strategy<Value = Command> {
    use Command::*;
    let rare = vec![
        Return,
        StrangerEnrols,
        Leave,
        Admit,
        DeclineAll,
        Retire,
        RetireAll,
        BanId,
        BanKey,
        UnbanId,
        UnbanKey,
        RestoreLast,
        RestoreKey,
        RestoreSince,
        PruneFiles(Folder::Pending),
        PruneFiles(Folder::Denied),
        PruneFiles(Folder::Rejected),
        Resume,
        Restart,
    ];
    prop_oneof![
        5 => proptest::sample::select(rare),
        4 => proptest::sample::select(vec![Enrol, Approve, ApproveAll, Decline, Prune]),
        2 => proptest::sample::select(vec![1, 2, 3, 3, 3, 5]).prop_map(Pass),
    ]
}

fn acts(salt_cloud_weight: u32) -> impl Strategy<Value = Act> {
    let seldom = || proptest::bool::weighted(0.2);
    prop_oneof![
        salt_cloud_weight => (0..4_usize).prop_map(|places| Act::SaltCloud { places }),
        1 => Just(Act::SaltKeyDelete),
        2 => any::<bool>().prop_map(|is_3008| Act::SaltKeyAccept { is_3008 }),
        1 => any::<bool>().prop_map(|is_3008| Act::SaltKeyReject { is_3008 }),
        1 => Just(Act::RemoveFile),
        8 => any::<bool>().prop_map(|autosign| Act::SignIn { autosign }),
        2 => (any::<bool>(), seldom()).prop_map(|(is_new, autosign)| Act::LateSignIn { is_new, autosign }),
        8 => (stranger::texts(), seldom(), seldom())
            .prop_map(|(text, is_of_next_id, is_late)| Act::Stranger { text, is_of_next_id, is_late }),
    ]
}

/// A command for one id passes about a dozen failpoints, and one for all of them about forty.
fn places() -> impl Strategy<Value = usize> {
    prop_oneof![2 => 1..10_usize, 1 => 1..40_usize]
}

/// How long after a command's chosen failpoint something happens. Races and kills do most harm close together.
fn delays() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..4_usize, 1 => 0..16_usize]
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    // Where these are `None`, a race is at its command's master, or for its command's machine.
    let other_master = proptest::option::weighted(0.25, 0..2_usize);
    let other_machine = proptest::option::of(machines());
    let races = proptest::collection::vec((delays(), other_master, other_machine, acts(12)), 0..4);
    let kill = proptest::option::weighted(0.25, delays());
    let run = (0..2_usize, machines(), commands(), places(), races, kill).prop_map(
        |(master, machine, command, place, races, kill)| {
            let races = races.into_iter().map(|(delay, other_master, other_machine, act)| Race {
                place: place + delay,
                master: other_master.unwrap_or(master),
                machine: other_machine.unwrap_or(machine),
                act,
            });
            let kill = kill.map(|delay| place + delay);
            Step { master, machine, action: Action::Run { command, races: races.collect(), kill } }
        },
    );
    let outside = (0..2_usize, machines(), acts(1)).prop_map(|(master, machine, act)| Step {
        master,
        machine,
        action: Action::Outside(act),
    });
    // Most orders do nothing unless some key waits, so a sign-in often comes just before one.
    let sign_in = prop_oneof![
        2 => Just(None),
        3 => Just(Some(Act::SignIn { autosign: false })),
        1 => stranger::texts().prop_map(|text| Some(Act::Stranger { text, is_of_next_id: false, is_late: false })),
    ];
    let run = (sign_in, run).prop_map(|(sign_in, run)| {
        let sign_in = sign_in.map(|act| Step { action: Action::Outside(act), ..run.clone() });
        sign_in.into_iter().chain([run]).collect()
    });
    let some_steps = prop_oneof![1 => outside.prop_map(|step| vec![step]), 2 => run];
    proptest::collection::vec(some_steps, 1..40).prop_map(|steps| steps.concat())
}
