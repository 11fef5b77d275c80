//! Random histories, judged only by Salt's folders and by what the machines really did.
//!
//! - Authority: showing a key is never enough to take an id.
//! - Life: a machine that heartbeats or answers a ping never loses its key to silence.
//! - Decisions: a key that an operator removed never comes back by itself, nor does its machine by a proof or a TPM.
//! - Inventories: whatever they say, that holds. One that calls a machine stopped keeps its key.
//! - Archive: no key that saltward displaces is lost.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;
use saltward_proto::messages::Outcome;
use saltward_proto::{KeyId, MinionId, Secret};
use saltward_salt::{Folder, KeyText};

use super::platform::{self, Platform, TWO_HEARTBEATS};
use super::steps::{Condition, IDS, KEYS_EACH, Proof, Step, steps};
use super::world::{World, id, key};
use crate::api::Scope;
use crate::commands::enrol::Request;
use crate::guardian::Task;

const REPLACE_AFTER: u64 = 4;
const RETIRE_AFTER: u64 = 12;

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
    last_key: Option<KeyId>,
    /// For how many seconds a server has listened without hearing from the holder.
    silence: u64,
    /// The same when the server last saved. A kill forgets a sign of life since, and the time since too.
    saved_silence: u64,
    failed_last_ping: bool,
    platform: Platform,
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
            Step::Enrol { key, proof, tpm, reply_lost, asks_again } => {
                self.enrol(index, key, (proof, tpm), reply_lost);
                if asks_again {
                    (0..REPLACE_AFTER).for_each(|_| self.second());
                    self.enrol(index, key, (proof, tpm), reply_lost);
                }
            }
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
                truth.platform.remove();
                std::fs::remove_file(self.world.store.path(Folder::Accepted, &id)).ok();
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
            Step::ShutDown if truth.heartbeats() => {
                let cx = self.world.cx();
                cx.roster.note_shutdown(&id, Some(truth.platform.boots), cx.listening());
                (truth.condition, truth.platform.has_shut_down) = (Condition::Dark, true);
                truth.platform.boots += 1;
            }
            Step::ShutDown => {}
            Step::Report(state) => {
                truth.platform.list_as(state);
                let has_key = |id| self.world.file(Folder::Accepted, id).is_some();
                let listed =
                    self.truths.iter_mut().filter_map(|it| it.platform.report(&it.id, has_key(&it.id)));
                let listed =
                    Vec::from_iter(listed.chain([serde_json::json!({ "id": "other", "state": "running" })]));
                self.world.report(listed);
            }
        }
    }

    fn enrol(&mut self, index: usize, key: usize, (proof, tpm): (Proof, Option<usize>), reply_lost: bool) {
        let truth = &self.truths[index];
        let grant = match proof {
            Proof::Grant { age } => truth.grants.len().checked_sub(age + 1),
            _ => None,
        };
        let (secret, endorsed_by) = match proof {
            Proof::Nothing | Proof::Platform { .. } => (None, None),
            Proof::Rubbish => (Some(Secret::random()), None),
            Proof::PoolToken => (Some(self.pool_token.clone()), None),
            Proof::Grant { .. } => (grant.map(|grant| truth.grants[grant].0.clone()), None),
            Proof::Endorsement { by } => (None, Some(truth.keys[by].id())),
        };
        let machine = if let Proof::Platform { machine } = proof { Some(machine) } else { None };
        let ask = Request {
            proof: machine.map(|machine| Ok(platform::proof(&truth.id, machine))),
            tpm: tpm.map(|chip| platform::tpm(&truth.id, chip)),
            endorsed_by,
            run: Some(truth.platform.boots),
            ..World::asking(&truth.id, &truth.keys[key], secret.as_ref())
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
            let is_welcome =
                machine.is_some_and(|machine| !truth.platform.removed_machines.contains(&machine));
            let by_pool = (matches!(proof, Proof::PoolToken) || is_welcome)
                && (before.is_none() || truth.may_lose_its_key(truth.platform.limit(REPLACE_AFTER)));
            let by_tpm = tpm.is_some_and(|chip| truth.platform.tpms.contains(&chip))
                && (before.is_none()
                    || truth.platform.has_shut_down
                    || truth.may_lose_its_key(TWO_HEARTBEATS));
            let by_predecessor = endorsed_by.is_some() && endorsed_by == before;
            assert!(
                is_back
                    || (accepted == key && (fresh_grant.is_some() || by_pool || by_tpm || by_predecessor)),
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
            if !is_back && !by_predecessor {
                let way = self.world.cx().holder(id).unwrap().unwrap().origin.way;
                self.seen.borrow_mut().insert(format!("{outcome:?} by {way:?}"));
                if truth.last_key != Some(accepted) {
                    truth.platform.tpms.clear();
                }
                truth.platform.machine = None;
            }
            truth.took(accepted);
        }
        assert!(after.is_some() || before.is_none(), "asking cost {id} its key");
        if outcome.is_enrolled() {
            truth.silence = 0;
            if outcome != Outcome::Rotated
                && (!matches!(proof, Proof::Nothing | Proof::Rubbish) || before != after)
            {
                truth.platform.tpms.extend(tpm);
            }
            if let Some(machine) = machine {
                truth.platform.machine = Some(machine);
                truth.platform.removed_machines.remove(&machine);
            }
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
                assert!(self.world.heartbeat_in(truth.platform.boots, &truth.id, key));
                (truth.silence, truth.platform.has_shut_down) = (0, false);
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
                        truth.may_lose_its_key(truth.platform.limit(limit)) && !truth.platform.is_stopped,
                        "{} lost its key while {:?}",
                        truth.id,
                        truth.condition
                    );
                    truth.retired_for_silence = Some(old);
                    self.seen
                        .borrow_mut()
                        .insert(if truth.silence < limit { "retired as gone" } else { "retired" }.into());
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
        (self.last_key, self.platform.is_stopped, self.platform.has_shut_down) = (Some(key), false, false);
        (self.retired_for_silence, self.failed_last_ping) = (None, false);
        (self.silence, self.saved_silence) = (0, 0);
    }
}

/// Returns what kinds of thing happened. `database` gives each history's first line of settings.
fn try_histories(cases: u32, database: impl Fn() -> String) -> HashSet<String> {
    let keys: Vec<_> = (0..IDS * KEYS_EACH).map(key).collect();
    let settings = format!(
        "heartbeat = '1s'\nconfirm-gone-after = '3s'\n[pools.web]\nretire-when-gone = true\n\
         replace-after = '{REPLACE_AFTER}s'\nretire-after = '{RETIRE_AFTER}s'\n[join.web]\n\
         issuer = 'http://127.0.0.1'\nclaims = {{ '/project' = 'shop' }}\nid = '{{/name}}'\nmachine = '{{/id}}'"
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
            last_key: None,
            platform: Platform::default(),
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
    let others = ["replaced for silence", "retired", "retired as gone", "reinstated from pending"];
    let ways = [
        "Accepted by Some(Proof)",
        "Replaced by Some(Proof)",
        "Accepted by Some(Tpm)",
        "Replaced by Some(Tpm)",
    ];
    for event in outcomes.into_iter().chain(others).chain(ways) {
        assert!(seen.contains(event), "no history had: {event}");
    }
}
