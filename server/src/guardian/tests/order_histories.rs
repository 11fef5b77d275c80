//! Random histories of operators' orders, outside writes and kills, on one master or two.
//!
//! - Truth: whatever a command reports is what Salt's folders hold as it returns.
//! - Wholeness: `restore --since` brings back every key of a wipe, even if it is killed and run again.
//! - Decisions: a banned id is never accepted once the server has seen it, and no bulk order undoes a `retire`.
//! - Agreement: once all is quiet, each store holds what the registry says, or `status` names the id.
//! - Archive: no key that an order displaces is lost.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use saltward_base::span::Span;
use saltward_base::{Result, failpoint};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Folder, HashType, KeyText};

use super::world::{World, id, key};
use crate::api::{Changes, Note, Order, RestoreSince, Scope, Target};
use crate::guardian::Task;

/// More than two batches.
const IDS: usize = 7;
const KEYS_EACH: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Command {
    Enrol,
    Leave,
    Approve,
    ApproveAll,
    Retire,
    Ban,
    Unban,
    Restore,
    RestoreSince { include_deleted: bool },
    Prune,
    Resume,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// The server is killed at that failpoint, if it gets so far.
    Run {
        command: Command,
        kill: Option<usize>,
    },
    SignIn,
    Delete,
    Overwrite,
    Wipe {
        noticed: bool,
    },
    /// A wipe, some seconds, and the order that undoes it.
    Disaster {
        noticed: bool,
        seconds: u32,
        kill: Option<usize>,
    },
    /// A folder takes the place of the id's missing file, so that no key can be written there, or goes again.
    Obstruct,
    Pass {
        seconds: u32,
    },
    Restart,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    master: usize,
    id: usize,
    key: usize,
    action: Action,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Command::*;
    let commands = vec![
        Enrol,
        Enrol,
        Leave,
        Approve,
        ApproveAll,
        Retire,
        Ban,
        Unban,
        Restore,
        RestoreSince { include_deleted: false },
        RestoreSince { include_deleted: true },
        Prune,
        Resume,
    ];
    let kill = || proptest::option::weighted(0.3, 1..14_usize);
    let action = prop_oneof![
        16 => (proptest::sample::select(commands), kill()).prop_map(|(command, kill)| Action::Run { command, kill }),
        5 => Just(Action::SignIn),
        1 => Just(Action::Delete),
        2 => Just(Action::Overwrite),
        1 => any::<bool>().prop_map(|noticed| Action::Wipe { noticed }),
        1 => (any::<bool>(), 0..5_u32, kill()).prop_map(|(noticed, seconds, kill)| Action::Disaster { noticed, seconds, kill }),
        1 => Just(Action::Obstruct),
        3 => (1..5_u32).prop_map(|seconds| Action::Pass { seconds }),
        1 => Just(Action::Restart),
    ];
    let step = (0..2_usize, 0..IDS, 0..KEYS_EACH, action);
    proptest::collection::vec(
        step.prop_map(|(master, id, key, action)| Step { master, id, key, action }),
        10..40,
    )
}

struct History<'a> {
    worlds: Vec<World>,
    /// The master at which the current step happens.
    at: usize,
    ids: Vec<MinionId>,
    keys: &'a [KeyText],
    banned: HashSet<MinionId>,
    /// The keys that were reported as retired or given up, and that nobody has named or placed since.
    retired: HashSet<KeyId>,
    seen: &'a RefCell<HashSet<String>>,
}

impl History<'_> {
    fn world(&mut self) -> &mut World {
        &mut self.worlds[self.at]
    }

    fn take(&mut self, Step { master, id, key, action }: Step) {
        self.at = master % self.worlds.len();
        let (key, id) = (self.keys[id * KEYS_EACH + key].clone(), self.ids[id].clone());
        let (world, path) =
            (&mut self.worlds[self.at], |world: &World| world.store.path(Folder::Accepted, &id));
        match action {
            Action::Run { command, kill } => drop(self.run(command, &id, &key, kill)),
            Action::SignIn => match world.file(Folder::Accepted, &id) {
                Some(accepted) if accepted == key.id() => {}
                Some(_) => world.put(Folder::Denied, &id, Some(&key)),
                None => world.put(Folder::Pending, &id, Some(&key)),
            },
            Action::Delete | Action::Overwrite if path(world).is_dir() => {}
            Action::Delete => world.put(Folder::Accepted, &id, None),
            Action::Overwrite => {
                world.put(Folder::Accepted, &id, Some(&key));
                self.retired.remove(&key.id());
            }
            Action::Wipe { noticed } => world.wipe(noticed),
            Action::Disaster { noticed, seconds, kill } => self.disaster(noticed, seconds, kill),
            Action::Obstruct if path(world).is_dir() => fs::remove_dir(path(world)).unwrap(),
            Action::Obstruct if path(world).exists() => {}
            Action::Obstruct => fs::create_dir(path(world)).unwrap(),
            Action::Pass { seconds } => self.pass(seconds),
            Action::Restart => world.restart(),
        }
    }

    /// Says whether the command ran to its end, and did all that it set out to do.
    fn run(&mut self, command: Command, id: &MinionId, key: &KeyText, kill: Option<usize>) -> bool {
        let names_a_key = matches!(command, Command::Enrol | Command::Approve | Command::Restore);
        if names_a_key {
            let index = self.ids.iter().position(|other| other == id).unwrap();
            self.keys[index * KEYS_EACH..][..KEYS_EACH]
                .iter()
                .for_each(|key| _ = self.retired.remove(&key.id()));
        }
        if matches!(command, Command::Unban) {
            self.banned.remove(id);
        }
        let before = self.accepted();
        let world = &mut self.worlds[self.at];
        let Some(result) = failpoint::unwind_at(kill, || give(world, command, id, key)) else {
            self.world().restart();
            self.note("killed");
            return false;
        };
        for (id, key) in &before {
            let is_kept =
                self.world().file(Folder::Accepted, id) == Some(*key) || self.world().is_archived(id, *key);
            assert!(is_kept, "a key of {id} was destroyed");
        }
        for (id, key) in self.accepted().iter().filter(|(id, key)| before.get(*id) != Some(key)) {
            assert!(!self.retired.contains(key), "{command:?} brought back a retired key of {id}");
        }
        let Ok(changes) = result else { return false };
        changes.changed.iter().chain(&changes.skipped).for_each(|note| self.check(note));
        if changes.changed.len() > 3 {
            self.note(&format!("{command:?} in batches"));
        }
        if !changes.failed.is_empty() {
            self.note("failed in part");
        }
        assert!(changes.failed.is_empty() || changes.error.is_some(), "a failure would exit 0");
        changes.error.is_none()
    }

    /// Holds one line of a report against the store.
    fn check(&mut self, Note { id, message }: &Note) {
        let Some(id) = id else { return };
        let names = |key: &&KeyText| message.contains(key.fingerprint(HashType::default()).short());
        let named = self
            .keys
            .iter()
            .filter(names)
            .min_by_key(|key| message.find(key.fingerprint(HashType::default()).short()));
        let named = named.map(KeyText::id);
        let [accepted, pending, denied, _] = Folder::ALL.map(|folder| self.worlds[self.at].file(folder, id));
        let verb = message.split([' ', ':', ',', ';']).next().unwrap();
        let is_true = match verb {
            "enrolled" | "approved" | "restored" | "put" | "chose" | "confirmed" => {
                accepted == named && pending.is_none()
            }
            "retired" | "left" => accepted != named,
            "banned" | "pruned" | "removed" => accepted.is_none(),
            "cleared" => (pending, denied) == (None, None),
            _ if message.ends_with("is accepted already") => accepted == named,
            _ if ["retired already", "banned already", "is archived"]
                .iter()
                .any(|end| message.ends_with(end)) =>
            {
                accepted.is_none()
            }
            _ => return,
        };
        assert!(is_true, "{id} was reported as {message:?}, but the store has {accepted:?}");
        match verb {
            "retired" | "left" => self.retired.extend(named),
            "banned" => drop(self.banned.insert(id.clone())),
            _ => {}
        }
        self.note(verb);
    }

    fn disaster(&mut self, noticed: bool, seconds: u32, kill: Option<usize>) {
        self.quieten();
        let (before, id, key) = (self.accepted(), self.ids[0].clone(), self.keys[0].clone());
        let troubled = self.troubled();
        self.world().wipe(noticed);
        self.pass(seconds);
        let restore = Command::RestoreSince { include_deleted: true };
        assert!(
            self.run(restore, &id, &key, kill) || self.run(restore, &id, &key, None),
            "the restore failed"
        );
        let after = self.accepted();
        for (id, key) in before.iter().filter(|(id, _)| !troubled.contains(*id)) {
            assert_eq!(after.get(id), Some(key), "{id} was not restored");
        }
    }

    fn pass(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.worlds.iter_mut().for_each(|world| world.pass(1)));
    }

    /// Lets every server see and finish all that there is, and checks where that leaves them.
    fn quieten(&mut self) {
        for world in &mut self.worlds {
            self.ids.iter().for_each(|id| drop(fs::remove_dir(world.store.path(Folder::Accepted, id))));
            world.hints().ask_for_rescan();
        }
        self.pass(6);
        for at in 0..self.worlds.len() {
            let troubled = World::troubled(&mut self.worlds[at]);
            for id in &self.ids {
                let world = &mut self.worlds[at];
                let accepted = world.file(Folder::Accepted, id);
                let holder = world.cx().stored_holder(id).unwrap().map(|holder| holder.key.id());
                assert!(
                    accepted == holder || troubled.contains(id),
                    "the store and the registry differ on {id}"
                );
                assert!(accepted.is_none() || !self.banned.contains(id), "the banned {id} is accepted");
            }
        }
    }

    fn troubled(&mut self) -> HashSet<MinionId> {
        self.worlds.iter_mut().flat_map(World::troubled).collect()
    }

    fn accepted(&self) -> BTreeMap<MinionId, KeyId> {
        let key = |id: &MinionId| Some((id.clone(), self.worlds[self.at].file(Folder::Accepted, id)?));
        self.ids.iter().filter_map(key).collect()
    }

    fn note(&self, what: &str) {
        self.seen.borrow_mut().insert(what.to_owned());
    }
}

/// What an agent is told is put in the form of an operator's report.
fn give(world: &mut World, command: Command, id: &MinionId, key: &KeyText) -> Result<Changes> {
    let target = Target { id: id.clone(), fingerprint: None };
    let told = |verb: &str, is_done: bool| {
        let message = format!("{verb} {}", key.fingerprint(HashType::default()).short());
        let changed = is_done.then(|| Note { id: Some(id.clone()), message });
        Changes { changed: changed.into_iter().collect(), ..Changes::default() }
    };
    let order = match command {
        Command::Enrol => {
            let grant = world.token(Scope::Grant(id.clone()));
            let answer = world.guardian().enrol(&World::asking(id, key, Some(&grant)))?;
            return Ok(told("enrolled", answer.outcome.is_enrolled()));
        }
        Command::Leave => return Ok(told("left", world.guardian().leave(id, key.id(), Some(1))?)),
        Command::Prune => return world.prune(|_| Some(HashSet::new())),
        Command::Approve => Order::Approve(target),
        Command::ApproveAll => Order::ApproveMatching("*".parse().unwrap()),
        Command::Retire => Order::Retire(target),
        Command::Ban => Order::Ban(target),
        Command::Unban => Order::Unban(target),
        Command::Restore => Order::Restore { target, replace: true },
        Command::RestoreSince { include_deleted } => Order::RestoreSince(RestoreSince {
            since: Span(Duration::from_secs(3600)),
            glob: None,
            only: None,
            include_deleted,
            entries: None,
        }),
        Command::Resume => Order::Resume,
    };
    world.run(Task::Order(order))
}

/// Returns what kinds of thing happened. `masters` makes those of each history.
fn try_histories(cases: u32, masters: impl Fn() -> Vec<World>) -> HashSet<String> {
    let (keys, seen): (Vec<_>, _) = ((0..IDS * KEYS_EACH).map(key).collect(), RefCell::default());
    let result = super::runner(cases).run(&steps(), |steps| {
        let (mut worlds, ids): (_, Vec<_>) =
            (masters(), (0..IDS).map(|index| id(&format!("web{index}"))).collect());
        for (id, key) in ids.iter().zip(keys.iter().step_by(KEYS_EACH)) {
            worlds[0].put(Folder::Accepted, id, Some(key));
        }
        let (banned, retired) = (HashSet::new(), HashSet::new());
        let mut history = History { worlds, at: 0, ids, keys: &keys, banned, retired, seen: &seen };
        history.pass(3);
        steps.into_iter().for_each(|step| history.take(step));
        history.quieten();
        Ok(())
    });
    result.unwrap();
    seen.into_inner()
}

const SETTINGS: &str = "heartbeat = '1s'";

#[test]
fn every_report_is_true_in_any_history() {
    let seen = try_histories(96, || vec![World::new(SETTINGS)]);
    let verbs = ["enrolled", "left", "approved", "restored", "put", "retired", "banned", "pruned", "cleared"];
    let in_batches = ["Prune in batches", "RestoreSince { include_deleted: true } in batches"];
    for event in verbs.into_iter().chain(in_batches).chain(["killed", "failed in part"]) {
        assert!(seen.contains(event), "no history had: {event}");
    }
}

#[test]
fn every_report_is_true_beside_a_second_master() {
    let Some(server) = saltward_tests::Postgres::start(&Default::default()) else { return };
    let seen = try_histories(6, || {
        let database = server.create(&format!("d{}", saltward_proto::random_name::<4>()));
        [1, 2].map(|master| World::numbered(master, &format!("database = '{database}'\n{SETTINGS}"))).into()
    });
    assert!(["enrolled", "put", "banned", "killed"].iter().all(|&event| seen.contains(event)), "{seen:?}");
}
