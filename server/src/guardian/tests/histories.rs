//! Random histories, judged only by Salt's folders and by what the machines really did.
//!
//! - Authority: showing a key is never enough to take an id.
//! - Life: a machine that heartbeats or answers a ping never loses its key to silence.
//! - Decisions: a key that an operator removed never comes back by itself.
//! - Archive: no key that saltward displaces is lost.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;
use proptest::prelude::*;
use saltward_proto::messages::Outcome;
use saltward_proto::{KeyId, MinionId, Secret};
use saltward_salt::{Folder, KeyText};

use super::world::{World, id, key};
use crate::api::Scope;
use crate::commands::enrol::Request;
use crate::guardian::Task;

const IDS: usize = 3;
const KEYS_EACH: usize = 3;
const REPLACE_AFTER: u64 = 4;
const RETIRE_AFTER: u64 = 12;

#[derive(Clone, Copy, Debug)]
enum Proof {
    Nothing,
    Rubbish,
    PoolToken,
    /// The id's latest grant, or the one before.
    Grant {
        age: usize,
    },
    Endorsement {
        by: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Condition {
    Well,
    /// The agent has crashed, or is cut off from the server. The minion answers.
    AgentCutOff,
    /// The minion has crashed, or is cut off from the master. The agent heartbeats.
    MinionCutOff,
    Dark,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// With a lost reply, the agent asks twice.
    Enrol {
        key: usize,
        proof: Proof,
        reply_lost: bool,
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
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let proof = prop_oneof![
        1 => Just(Proof::Nothing),
        1 => Just(Proof::Rubbish),
        4 => Just(Proof::PoolToken),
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
    let step = prop_oneof![
        12 => (0..KEYS_EACH, proof, any::<bool>()).prop_map(|(key, proof, reply_lost)| Step::Enrol { key, proof, reply_lost }),
        3 => Just(Step::Grant),
        3 => (0..KEYS_EACH).prop_map(|key| Step::SignIn { key }),
        1 => any::<(bool, bool, bool)>().prop_map(|(a, b, noticed)| Step::Delete { reject: a && b, noticed }),
        5 => condition.prop_map(Step::Become),
        6 => (1..10_u32).prop_map(|seconds| Step::Pass { seconds }),
        1 => (-400..400_i64).prop_map(|days| Step::MoveClock { days }),
        1 => Just(Step::Restart),
        1 => (0..4).prop_map(|n| Step::MasterDown(n == 0)),
        1 => Just(Step::Prune),
    ];
    proptest::collection::vec((0..IDS, step), 20..70)
}

/// What really happened to one id.
struct Truth {
    id: MinionId,
    keys: Vec<KeyText>,
    condition: Condition,
    /// Each grant, with the step that made it, and whether it has been used.
    grants: Vec<(Secret, usize, bool)>,
    /// The step at which an operator removed each key.
    removed_by_operator: HashMap<KeyId, usize>,
    retired_for_silence: Option<KeyId>,
    /// For how many seconds a server has listened without hearing from the holder.
    silence: u64,
    /// The same when the server last saved. A kill forgets a sign of life since, and the time since too.
    saved_silence: u64,
    failed_last_ping: bool,
}

struct History<'a> {
    world: World,
    truths: Vec<Truth>,
    pool_token: Secret,
    step: usize,
    master_down: bool,
    seen: &'a RefCell<HashSet<String>>,
}

impl History<'_> {
    fn take(&mut self, index: usize, step: Step) {
        self.step += 1;
        let (id, truth) = (self.truths[index].id.clone(), &mut self.truths[index]);
        match step {
            Step::Enrol { key, proof, reply_lost } => self.enrol(index, key, proof, reply_lost),
            Step::Grant => truth.grants.push((self.world.token(Scope::Grant(id)), self.step, false)),
            Step::SignIn { key } => match (self.world.file(Folder::Accepted, &id), &truth.keys[key]) {
                (Some(accepted), key) if accepted == key.id() => {}
                (Some(_), key) => self.world.put(Folder::Denied, &id, Some(key)),
                (None, key) => self.world.put(Folder::Pending, &id, Some(key)),
            },
            Step::Delete { reject, noticed } => {
                let Some(key) = self.world.store.read(&id).unwrap().key(Folder::Accepted).cloned() else {
                    return;
                };
                truth.removed_by_operator.insert(key.id(), self.step);
                self.world.store.remove(Folder::Accepted, &id).unwrap();
                if noticed || reject {
                    self.world.put(Folder::Rejected, &id, reject.then_some(&key));
                }
            }
            Step::Become(condition) => {
                truth.condition = condition;
                self.heartbeats();
            }
            Step::Pass { seconds } => (0..seconds).for_each(|_| self.second()),
            Step::MoveClock { days } => self.world.now.wall += SignedDuration::from_hours(days * 24),
            Step::Restart => {
                self.truths
                    .iter_mut()
                    .for_each(|truth| truth.silence = truth.silence.max(truth.saved_silence));
                self.unprompted(RETIRE_AFTER, |history| history.world.restart());
            }
            Step::MasterDown(down) => self.master_down = down,
            Step::Prune => self.prune(),
        }
    }

    fn enrol(&mut self, index: usize, key: usize, proof: Proof, reply_lost: bool) {
        let truth = &self.truths[index];
        let grant = match proof {
            Proof::Grant { age } => truth.grants.len().checked_sub(age + 1),
            _ => None,
        };
        let (secret, endorsed_by) = match proof {
            Proof::Nothing => (None, None),
            Proof::Rubbish => (Some(Secret::random()), None),
            Proof::PoolToken => (Some(self.pool_token.clone()), None),
            Proof::Grant { .. } => (grant.map(|grant| truth.grants[grant].0.clone()), None),
            Proof::Endorsement { by } => (None, Some(truth.keys[by].id())),
        };
        let ask = Request {
            address: None,
            id: truth.id.clone(),
            key: truth.keys[key].clone(),
            secret,
            endorsed_by,
            run: Some(1),
            is_repeat: false,
            source: None,
        };
        let (id, key) = (&ask.id, ask.key.id());
        let before = self.files(index);
        let Some(outcome) = self.world.ask(&ask) else { return };
        self.seen.borrow_mut().insert(format!("{outcome:?}"));
        let after = self.files(index);
        self.check_archive(index, before, after);
        let (before, after) = (before[0], after[0]);

        let truth = &mut self.truths[index];
        let fresh_grant = grant
            .filter(|&grant| grant + 1 == truth.grants.len() && !truth.grants[grant].2)
            .map(|grant| truth.grants[grant].1);
        if let Some(accepted) = after.filter(|_| after != before) {
            let is_back = before.is_none() && truth.retired_for_silence == after;
            let by_pool = matches!(proof, Proof::PoolToken)
                && (before.is_none() || truth.may_lose_its_key(REPLACE_AFTER));
            let by_predecessor = endorsed_by.is_some() && endorsed_by == before;
            assert!(
                is_back || (accepted == key && (fresh_grant.is_some() || by_pool || by_predecessor)),
                "{id} was taken without authority"
            );
            if let Some(&removed) = truth.removed_by_operator.get(&accepted) {
                assert!(
                    fresh_grant.is_some_and(|made| made > removed),
                    "a removed key of {id} came back by itself"
                );
            }
            if by_pool && before.is_some() {
                self.seen.borrow_mut().insert("replaced for silence".into());
            }
            truth.took(accepted);
        }
        assert!(after.is_some() || before.is_none(), "asking cost {id} its key");
        if outcome.is_enrolled() {
            truth.silence = 0;
            // A grant that has expired is not spent, but it is no more use for that.
            grant.iter().for_each(|&grant| truth.grants[grant].2 = true);
            assert_eq!(
                (after, self.world.file(Folder::Pending, id)),
                (Some(key), None),
                "success was reported too early"
            );
            if reply_lost {
                assert_eq!(self.world.ask(&ask), Some(Outcome::Unchanged));
            }
        }
    }

    fn heartbeats(&mut self) {
        for truth in self.truths.iter_mut().filter(|truth| truth.heartbeats()) {
            let accepted = self.world.file(Folder::Accepted, &truth.id);
            if let Some(key) = truth.keys.iter().find(|key| Some(key.id()) == accepted) {
                assert!(self.world.heartbeat(&truth.id, key));
                truth.silence = 0;
            }
        }
    }

    fn second(&mut self) {
        self.truths.iter_mut().for_each(|truth| truth.silence += 1);
        self.unprompted(RETIRE_AFTER, |history| history.world.pass(1));
        self.heartbeats();
        self.unprompted(RETIRE_AFTER, |history| {
            let due = history.world.guardian().due_for_last_ping().unwrap();
            if !history.master_down {
                let answered = Truth::ping(&mut history.truths, &due);
                history.world.run(Task::Expire(history.world.pinged(due, answered))).unwrap();
            }
        });
        if self.step.is_multiple_of(3) {
            self.world.guardian().save_liveness().unwrap();
            self.truths.iter_mut().for_each(|truth| truth.saved_silence = truth.silence);
        }
    }

    fn prune(&mut self) {
        self.unprompted(0, |Self { world, truths, master_down, .. }| {
            if let Err(failure) = world.prune(|asked| (!*master_down).then(|| Truth::ping(truths, asked))) {
                assert_eq!(failure.code, "keys-vanished");
            }
        });
    }

    /// Checks what the guardian does with nobody asking for an id: it may only retire, and reinstate.
    fn unprompted(&mut self, limit: u64, act: impl FnOnce(&mut Self)) {
        let before: Vec<_> = (0..IDS).map(|index| self.files(index)).collect();
        act(self);
        for (index, before) in before.into_iter().enumerate() {
            let after = self.files(index);
            self.check_archive(index, before, after);
            let truth = &mut self.truths[index];
            match (before[0], after[0]) {
                (old, new) if old == new => {}
                (Some(old), None) => {
                    assert!(
                        truth.may_lose_its_key(limit),
                        "{} lost its key while {:?}",
                        truth.id,
                        truth.condition
                    );
                    truth.retired_for_silence = Some(old);
                    self.seen.borrow_mut().insert("retired".into());
                }
                (old, new) => {
                    assert!(old.is_none() && new == truth.retired_for_silence, "{} was given away", truth.id);
                    new.into_iter().for_each(|key| truth.took(key));
                    self.seen.borrow_mut().insert("reinstated from pending".into());
                }
            }
        }
    }

    fn files(&self, index: usize) -> [Option<KeyId>; 4] {
        Folder::ALL.map(|folder| self.world.file(folder, &self.truths[index].id))
    }

    fn check_archive(&self, index: usize, before: [Option<KeyId>; 4], after: [Option<KeyId>; 4]) {
        let id = &self.truths[index].id;
        for key in before.into_iter().flatten().filter(|&key| !after.contains(&Some(key))) {
            assert!(self.world.is_archived(id, key), "a key of {id} was destroyed");
        }
    }
}

impl Truth {
    /// Returns who answers.
    fn ping(truths: &mut [Self], asked: &[MinionId]) -> HashSet<MinionId> {
        let mut answered = HashSet::new();
        for truth in truths.iter_mut().filter(|truth| asked.contains(&truth.id)) {
            truth.failed_last_ping = !matches!(truth.condition, Condition::Well | Condition::AgentCutOff);
            if !truth.failed_last_ping {
                truth.silence = 0;
                answered.insert(truth.id.clone());
            }
        }
        answered
    }

    fn heartbeats(&self) -> bool {
        matches!(self.condition, Condition::Well | Condition::MinionCutOff)
    }

    fn may_lose_its_key(&self, limit: u64) -> bool {
        !self.heartbeats() && self.failed_last_ping && self.silence >= limit
    }

    fn took(&mut self, key: KeyId) {
        self.removed_by_operator.remove(&key);
        (self.retired_for_silence, self.failed_last_ping) = (None, false);
        (self.silence, self.saved_silence) = (0, 0);
    }
}

/// Returns what kinds of thing happened. `database` gives each history's first line of settings.
fn try_histories(cases: u32, database: impl Fn() -> String) -> HashSet<String> {
    let keys: Vec<_> = (0..IDS * KEYS_EACH).map(key).collect();
    let settings = format!(
        "heartbeat = '1s'\n[pools.web]\nreplace-after = '{REPLACE_AFTER}s'\nretire-after = '{RETIRE_AFTER}s'"
    );
    let seen = RefCell::default();
    let result = super::runner(cases).run(&steps(), |steps| {
        let truth = |(index, keys): (usize, &[KeyText])| Truth {
            id: id(&format!("web{index}")),
            keys: keys.to_vec(),
            condition: Condition::Well,
            grants: Vec::new(),
            removed_by_operator: HashMap::new(),
            retired_for_silence: None,
            silence: 0,
            saved_silence: 0,
            failed_last_ping: false,
        };
        let mut world = World::new(&format!("{}\n{settings}", database()));
        let (truths, pool_token) =
            (keys.chunks(KEYS_EACH).enumerate().map(truth).collect(), world.pool_token());
        let mut history = History { world, truths, pool_token, step: 0, master_down: false, seen: &seen };
        steps.into_iter().for_each(|(index, step)| history.take(index, step));
        Ok(())
    });
    result.unwrap();
    seen.into_inner()
}

#[test]
fn the_promises_hold_on_postgresql_too() {
    let Some(server) = saltward_tests::Postgres::start(&Default::default()) else { return };
    let seen = try_histories(6, || {
        format!("database = '{}'", server.create(&format!("d{}", saltward_proto::random_name::<4>())))
    });
    assert!(seen.contains("Replaced"));
}

#[test]
fn the_promises_hold_in_any_history() {
    let seen = try_histories(128, String::new);
    // Promises are easily kept where nothing happens.
    let outcomes =
        ["Accepted", "Replaced", "Rotated", "Reinstated", "Unchanged", "Waiting", "Held", "Refused"];
    for event in outcomes.into_iter().chain(["replaced for silence", "retired", "reinstated from pending"]) {
        assert!(seen.contains(event), "no history had: {event}");
    }
}
