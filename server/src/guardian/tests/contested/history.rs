//! Taking the steps of a contested history, and checking what must hold between them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Result, failpoint};
use saltward_proto::MinionId;
use saltward_salt::{Folder, HashType, KeyText, PlainKey};

use super::super::world::World;
use super::outsiders::{Outsiders, Written, is_same_to_salt};
use super::site::{Decision, Site};
use super::steps::{Act, Action, Command, IDS, Machine, Race, Step};
use crate::api::{Changes, Order, RestoreSince, Scope, Target};
use crate::guardian::Task;

pub struct History {
    pub worlds: Vec<World>,
    pub site: Rc<RefCell<Site>>,
    /// The keys that the registry has been found to keep. It must not forget them.
    kept: Vec<(MinionId, KeyText)>,
    /// How many failpoints the last command has passed.
    pub places: usize,
}

impl History {
    /// Each id begins with the key of its first machine, which has no agent.
    pub fn new(mut worlds: Vec<World>) -> Self {
        let mut stores =
            Vec::from_iter(worlds.iter().map(|world| Outsiders::new(world.store.clone(), world.now.wall)));
        stores.dedup_by(|one, other| one.store.root() == other.store.root());
        let mut site = Site::new(stores);
        for (master, world) in worlds.iter_mut().enumerate() {
            let store = site.store_of(master);
            site.stores[store].hints.insert(master, world.hints().clone());
        }
        for id in 0..IDS {
            site.act(0, Machine { id, key: 0 }, Act::SignIn { autosign: true });
        }
        let mut history = Self { worlds, site: Rc::new(RefCell::new(site)), kept: Vec::new(), places: 0 };
        history.pass(3);
        history
    }

    pub fn take(&mut self, Step { master, machine, action }: Step) {
        let master = master % self.worlds.len();
        for outsiders in &mut self.site.borrow_mut().stores {
            outsiders.now = self.worlds[master].now.wall;
        }
        match action {
            Action::Run { command, races, kill } => self.run(master, machine, command, races, kill),
            Action::Outside(act) => self.site.borrow_mut().act(master, machine, act),
        }
        self.finish_writes();
        self.check_nothing_is_lost(false);
    }

    fn run(
        &mut self,
        master: usize,
        machine: Machine,
        command: Command,
        races: Vec<Race>,
        kill: Option<usize>,
    ) {
        let id = self.site.borrow().ids[machine.id].clone();
        let key = self.site.borrow().key_of(machine);
        self.before_command(command, &id, &key, &races);
        match command {
            Command::Pass(seconds) => self.pass(seconds - 1),
            // Its ping takes time, and nothing is pruned that was seen since the ping began.
            Command::Prune => self.pass(1),
            _ => {}
        }

        let was_raced = races.iter().any(|race| race.machine.id == machine.id);
        let site = self.site.clone();
        let places = Rc::new(RefCell::new(0));
        let passed = places.clone();
        let interruption = move || {
            *passed.borrow_mut() += 1;
            let mut site = site.borrow_mut();
            site.look();
            for outsiders in &mut site.stores {
                outsiders.write_open_files(1);
            }
            for race in races.iter().filter(|race| race.place == *passed.borrow()) {
                site.act(race.master, race.machine, race.act);
                site.note(&format!("{command:?} was raced"));
            }
        };
        let result = failpoint::interrupted_by(interruption, || {
            let result = failpoint::unwind_at(kill, || self.give(master, command, &id, &key));
            if result.is_none() {
                self.site.borrow_mut().note("killed");
                self.worlds[master].kill();
                self.go_on_without(master);
                self.restart(master);
            }
            result
        });
        self.places = places.take();
        match result {
            Some(Ok(changes)) => self.after_command(master, machine, command, &changes, was_raced),
            Some(Err(failure)) => self.site.borrow_mut().note(&format!("{command:?}: {}", failure.code)),
            None => {}
        }
    }

    fn before_command(&mut self, command: Command, id: &MinionId, key: &KeyText, races: &[Race]) {
        let mut site = self.site.borrow_mut();
        for race in races {
            site.suspect(race.machine, race.act);
        }
        match command {
            Command::StrangerEnrols => drop(site.suspect_ids.insert(id.clone())),
            Command::UnbanId => site.decisions.retain(|(other, _)| other != id),
            Command::UnbanKey => {
                let lifted = [Decision::BanKey(key.clone()), Decision::Decline(key.clone())];
                site.decisions.retain(|(other, decision)| other != id || !lifted.contains(decision));
            }
            _ => {}
        }
        if !site.decisions.iter().any(|(other, decision)| other == id && decision.is_ban()) {
            site.closed.retain(|(_, other)| other != id);
        }
    }

    /// Notes the decisions that the command has reported.
    fn after_command(
        &mut self,
        master: usize,
        machine: Machine,
        command: Command,
        changes: &Changes,
        was_raced: bool,
    ) {
        let mut site = self.site.borrow_mut();
        let id = &site.ids[machine.id].clone();
        let key = &site.key_of(machine);
        site.look();
        if changes.changed.is_empty() {
            return;
        }
        site.note(&format!("{command:?}"));
        let is_accepted = |outsiders: &Outsiders| {
            outsiders.read(Folder::Accepted, id).is_some_and(|text| is_same_to_salt(&text, key.as_str()))
        };
        let decision = match command {
            Command::BanId => Decision::BanId,
            Command::BanKey => Decision::BanKey(key.clone()),
            Command::Decline if !site.stores.iter().any(is_accepted) => Decision::Decline(key.clone()),
            _ => return,
        };
        let store = site.store_of(master);
        if decision.is_ban() && site.stores[store].read(Folder::Accepted, id).is_none() {
            site.stores[store].placed.remove(id);
            // The ban of one key must not keep out another that has the id, or has the right to come back.
            let latest = self.worlds[master].cx().latest_incarnation(id).unwrap();
            let is_anothers = latest.is_some_and(|it| it.end.is_none_or(|end| end.how.is_for_silence()));
            // An outsider may have removed the file again, which is mended only once that is noticed.
            if !is_anothers && !was_raced {
                site.closed.insert((store, id.clone()));
            }
        }
        site.decisions.push((id.clone(), decision));
    }

    fn give(&mut self, master: usize, command: Command, id: &MinionId, key: &KeyText) -> Result<Changes> {
        let fingerprint = key.fingerprint(HashType::default()).to_string().parse().unwrap();
        let the_key = Target { id: id.clone(), fingerprint: Some(fingerprint) };
        let the_id = Target { id: id.clone(), fingerprint: None };
        let all = "*".parse().unwrap();
        let world = &mut self.worlds[master];
        let order = match command {
            Command::Enrol => {
                let grant = world.token(Scope::Grant(id.clone()));
                let answer = world.guardian().enrol(&World::asking(id, key, Some(&grant)))?;
                return Ok(told(id, answer.outcome.is_enrolled()));
            }
            Command::Return => {
                let answer = world.guardian().enrol(&World::asking(id, key, None))?;
                return Ok(told(id, answer.outcome.is_enrolled()));
            }
            Command::StrangerEnrols => {
                let own = self.site.borrow().stranger.key.clone();
                let answer = world.guardian().enrol(&World::asking(id, &own, None))?;
                assert!(!answer.outcome.is_enrolled(), "the stranger is enrolled as {id}");
                return Ok(told(id, true));
            }
            Command::Leave => return Ok(told(id, world.guardian().leave(id, key.id(), Some(1))?)),
            Command::Prune => return world.prune(|_| Some(HashSet::new())),
            Command::PruneFiles(folder) => return world.run(Task::PruneFiles(World::pruning(vec![folder]))),
            Command::Pass(_) => {
                world.pass(1);
                return Ok(Changes::default());
            }
            Command::Restart => {
                self.restart(master);
                return Ok(Changes::default());
            }
            Command::Admit => Order::Admit { id: id.clone(), key: PlainKey::of(key).unwrap(), pool: None },
            Command::Approve => Order::Approve(the_key),
            Command::ApproveAll => {
                let site = self.site.borrow();
                let trusted = (0..IDS).filter(|&index| !site.suspect_ids.contains(&site.ids[index]));
                let digits = String::from_iter(trusted.map(|index| index.to_string()));
                Order::ApproveMatching(format!("web[x{digits}]").parse().unwrap())
            }
            Command::Decline => Order::Decline(the_key),
            Command::DeclineAll => Order::DeclineMatching(all),
            Command::Retire => Order::Retire(the_id),
            Command::RetireAll => Order::RetireMatching(all),
            Command::BanId => Order::Ban(the_id),
            Command::BanKey => Order::Ban(the_key),
            Command::UnbanId => Order::Unban(the_id),
            Command::UnbanKey => Order::Unban(the_key),
            Command::RestoreLast => Order::Restore { target: the_id, replace: true },
            Command::RestoreKey => Order::Restore { target: the_key, replace: true },
            Command::RestoreSince => Order::RestoreSince(RestoreSince {
                since: Span(Duration::from_secs(3600)),
                glob: None,
                only: None,
                include_deleted: true,
                entries: None,
            }),
            Command::Resume => Order::Resume,
        };
        world.run(Task::Order(order))
    }

    /// The other master's server finds whatever the one that was killed has left.
    fn go_on_without(&mut self, killed: usize) {
        for master in (0..self.worlds.len()).filter(|&master| master != killed) {
            self.finish_writes();
            self.worlds[master].pass(3);
        }
    }

    fn restart(&mut self, master: usize) {
        let world = &mut self.worlds[master];
        world.restart();
        // The real watcher has noted the files before the server starts, and hints at what has changed since.
        let mut site = self.site.borrow_mut();
        let store = site.store_of(master);
        let old_hints = site.stores[store].hints.insert(master, world.hints().clone()).unwrap();
        for id in old_hints.ids() {
            world.hint(&id, Default::default());
        }
    }

    fn finish_writes(&mut self) {
        let mut site = self.site.borrow_mut();
        site.look();
        for outsiders in &mut site.stores {
            outsiders.write_open_files(usize::MAX);
        }
        site.look();
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            for world in &mut self.worlds {
                world.pass(1);
                self.site.borrow_mut().look();
            }
        }
    }

    /// Lets every server see and finish all that there is, and checks where that leaves them.
    pub fn quieten(&mut self) {
        for world in &mut self.worlds {
            world.hints().ask_for_rescan();
        }
        self.pass(8);
        self.check_nothing_is_lost(true);
        let site = self.site.borrow();
        for (master, world) in self.worlds.iter_mut().enumerate() {
            let outsiders = &site.stores[site.store_of(master)];
            let troubled = world.troubled();
            for id in &site.ids {
                let accepted = outsiders.read(Folder::Accepted, id).filter(|text| !text.is_empty());
                let holder = world.cx().stored_holder(id).unwrap();
                let is_in_step = is_same_to_salt(
                    accepted.as_deref().unwrap_or_default(),
                    holder.as_ref().map_or("", |holder| holder.key.as_str()),
                );
                assert!(is_in_step || troubled.contains(id), "the store and the registry differ on {id}");
                if let Some(text) = accepted {
                    let is_banned = site.decisions_against(id, &text).iter().any(|it| it.is_ban());
                    assert!(!is_banned, "the banned {id} is accepted");
                    // Salt denies a banned key while it accepts another, even one that only this master has.
                    continue;
                }
                let last_key = world.cx().latest_incarnation(id).unwrap().map(|latest| latest.key);
                let last_text = last_key.as_ref().map_or("", KeyText::as_str);
                if site.decisions_against(id, last_text).iter().any(|it| it.is_ban()) {
                    let is_rejected = outsiders.read(Folder::Rejected, id).is_some();
                    assert!(is_rejected, "nothing keeps autosign from the banned {id} at master {master}");
                }
            }
        }
    }

    /// Until all `is_quiet`, a key may lie anywhere under `pki_dir`.
    fn check_nothing_is_lost(&mut self, is_quiet: bool) {
        let mut site = self.site.borrow_mut();
        for store in 0..site.stores.len() {
            let world = &self.worlds[store];
            for written in std::mem::take(&mut site.stores[store].written) {
                let Written { folder, id, text } = &written;
                let is_strangers = text == site.stranger.key.as_str();
                let key = if is_strangers { Some(&site.stranger.key) } else { site.honest_key(text) };
                let Some(key) = key else { continue };
                // Of text that has never had the id and is not a plain key, the archive keeps only an excerpt.
                if *folder != Folder::Accepted && text != key.as_str() {
                    continue;
                }
                if world.is_archived(id, key.id()) {
                    self.kept.push((id.clone(), key.clone()));
                    continue;
                }
                let is_in = |folder| site.stores[store].read(folder, id).as_ref() == Some(text);
                let is_on_disk =
                    Folder::ALL.into_iter().any(is_in) || (!is_quiet && is_under(world.store.root(), text));
                assert!(is_on_disk, "a key that was in {}/{id} is lost", folder.name());
                site.stores[store].written.push(written);
            }
        }
        if is_quiet {
            for (id, key) in &self.kept {
                assert!(self.worlds[0].is_archived(id, key.id()), "the registry has forgotten a key of {id}");
            }
        }
    }
}

/// Whether a file with `text` is in `folder`, at any depth.
fn is_under(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        if path.is_dir() { is_under(&path, text) } else { fs::read_to_string(path).unwrap() == text }
    })
}

/// What an agent is told, in the form of an operator's report.
fn told(id: &MinionId, is_done: bool) -> Changes {
    let mut changes = Changes::default();
    if is_done {
        changes.did(Some(id), "done");
    }
    changes
}
