//! Work on any number of ids, done a batch at a time so that others get their turn in between.
//!
//! Each batch is settled, decided in one transaction, written, and read back from Salt's store. Only then is
//! it reported. A job that is abandoned leaves whole batches, and its command can be given again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;

use super::catch_up::CatchUp;
use super::read_back::Promise;
use super::{Guardian, LastPing, UNSETTLED};
use crate::api::{Changes, Note, Order, Prune};
use crate::model::ListenTime;

/// How long a job waits, with no progress, for someone else's write to settle.
pub const SETTLE_PATIENCE: Duration = Duration::from_secs(5);

/// The same for Salt to clear its cache.
pub const CACHE_PATIENCE: Duration = Duration::from_secs(40);

/// The same for the other masters to write their stores.
const SPREAD_PATIENCE: Duration = Duration::from_secs(15);

/// What a piece of long work needs after one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Turn,
    /// Time has to pass first.
    Pause,
    Nothing,
}

impl Next {
    pub fn turn_if(is_more: bool) -> Self {
        if is_more { Self::Turn } else { Self::Nothing }
    }
}

pub enum Task {
    Order(Order),
    Prune(Prune, LastPing),
    /// What an earlier `prune` decided, and could not finish.
    FinishPrune(Prune),
    /// The timer's own retirement.
    Expire(LastPing),
}

pub struct Job {
    task: Task,
    catch_up: Option<CatchUp>,
    /// `None` until they have been chosen.
    ids: Option<VecDeque<MinionId>>,
    done: usize,
    is_concluded: bool,
    /// What was decided and has yet to be read back, with the lines that will report it.
    unconfirmed: VecDeque<(Promise, Vec<Note>)>,
    /// What the other masters may have yet to write, and how much each has been given up on.
    spreading: Vec<MinionId>,
    behind: BTreeMap<String, usize>,
    waiting_since: Option<ListenTime>,
    changes: Changes,
}

impl Job {
    pub fn new(task: Task) -> Self {
        let dry_run = matches!(&task, Task::Prune(prune, _) if !prune.yes);
        Self {
            catch_up: matches!(&task, Task::Order(order) if !order.is_urgent()).then(CatchUp::default),
            task,
            ids: None,
            done: 0,
            is_concluded: false,
            unconfirmed: VecDeque::new(),
            spreading: Vec::new(),
            behind: BTreeMap::new(),
            waiting_since: None,
            changes: Changes { dry_run, ..Changes::default() },
        }
    }

    /// How many ids it has dealt with, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        (self.done, self.done + self.ids.as_ref().map_or(0, VecDeque::len))
    }

    /// `ended` is how its last turn went. With nothing else to tell, a failure is all that is told.
    pub fn report(mut self, ended: Result<()>) -> Result<Changes> {
        let is_for_one = self.named().is_some() && self.done <= 1;
        if let Err(failure) = ended {
            self.unconfirmed.iter().for_each(|(promise, _)| self.changes.fail(&promise.id, &failure));
            self.changes.error = Some(failure);
        }
        match self.changes.error.clone() {
            Some(failure) if is_for_one || self.done == 0 => Err(failure),
            _ => Ok(self.changes),
        }
    }

    /// The one id that the order names.
    fn named(&self) -> Option<&MinionId> {
        if let Task::Order(order) = &self.task { order.target().map(|target| &target.id) } else { None }
    }

    fn may_wait(&mut self, patience: Duration, now: ListenTime) -> bool {
        now - *self.waiting_since.get_or_insert(now) < patience
    }
}

impl Guardian {
    /// Takes one turn of `job`, for at most `batch` ids.
    pub fn advance(&mut self, job: &mut Job, batch: usize) -> Result<Next> {
        if let Some(catch_up) = &mut job.catch_up {
            match self.catch_up(catch_up, batch)? {
                Next::Nothing => job.catch_up = None,
                next => return Ok(next),
            }
        }
        let attempt = match &job.ids {
            None => self.choose_ids(job).map(|ids| job.ids = Some(ids.into_iter().collect())),
            Some(ids) if !ids.is_empty() => self.work_on(job, batch),
            Some(_) => return self.wind_up(job, batch),
        };
        match attempt {
            Err(failure) if failure.code == UNSETTLED && job.may_wait(SETTLE_PATIENCE, self.now.listened) => {
                job.catch_up = (job.ids.is_none() && job.named().is_none()).then(CatchUp::default);
                Ok(Next::Pause)
            }
            attempt => attempt.map(|()| {
                job.waiting_since = None;
                Next::Turn
            }),
        }
    }

    fn choose_ids(&mut self, job: &mut Job) -> Result<BTreeSet<MinionId>> {
        self.follow()?;
        match &job.task {
            Task::Order(order) => self.ids_for(order),
            Task::FinishPrune(prune) => {
                self.unfinished(false, |id| prune.covers(id)).map(BTreeSet::from_iter)
            }
            Task::Prune(_, ping) => self.take_in(ping).map(|()| ping.asked.clone()),
            Task::Expire(ping) => {
                self.take_in(ping)?;
                self.check_brakes().map(|()| ping.asked.clone())
            }
        }
    }

    /// The ids whose keys an earlier command could not write, or could not remove. Giving it again must say so.
    pub(super) fn unfinished(
        &self,
        has_holder: bool,
        covers: impl Fn(&MinionId) -> bool,
    ) -> Result<Vec<MinionId>> {
        let mut ids = self.registry.ids_with_work()?;
        ids.retain(|id| covers(id) && self.roster.members().contains_key(id) == has_holder);
        Ok(ids)
    }

    fn work_on(&mut self, job: &mut Job, batch: usize) -> Result<()> {
        let mut ids: Vec<_> = job.ids.iter().flatten().take(batch).cloned().collect();
        let (taken, mut changes) = (ids.len(), Changes::default());
        let changes_keys = !matches!(&job.task, Task::Order(order) if !order.changes_keys());
        if changes_keys {
            self.settle_all(&ids)?;
            let is_removal = matches!(&job.task, Task::Order(order) if order.is_urgent());
            for id in std::mem::take(&mut ids) {
                match self.check_settled(&id, is_removal) {
                    Ok(()) => ids.push(id),
                    Err(failure) if job.named() == Some(&id) => return Err(failure),
                    // Its key has just been deleted, which spares the trouble.
                    Err(failure) if failure.code == UNSETTLED && !matches!(job.task, Task::Order(_)) => {
                        ids.push(id)
                    }
                    Err(failure) => changes.fail(&id, &failure),
                }
            }
        }

        let (mut promises, mut more) = (Vec::new(), Vec::new());
        self.transaction(|guardian| {
            for id in &ids {
                let before = changes.changed.len();
                match &job.task {
                    Task::Order(order) => more.extend(guardian.obey(order, id, &mut changes)?),
                    Task::Prune(prune, ping) => guardian.prune(prune, ping, id, &mut changes)?,
                    Task::FinishPrune(_) => {}
                    Task::Expire(ping) => guardian.expire(ping, id)?,
                }
                if changes_keys {
                    promises.push((guardian.promise(id)?, changes.changed.split_off(before)));
                }
            }
            Ok(())
        })?;
        if let Some(left) = &mut job.ids {
            left.drain(..taken);
            left.extend(more);
        }
        job.done += taken;
        job.changes.absorb(changes);
        match self.reconcile(&ids) {
            Ok(_) => self.confirm(job, promises, true),
            Err(failure) => {
                job.unconfirmed.extend(promises);
                Err(failure)
            }
        }
    }

    /// Those that are not kept yet go to the end of the line, if they `may_wait`.
    fn confirm(&mut self, job: &mut Job, promises: Vec<(Promise, Vec<Note>)>, may_wait: bool) -> Result<()> {
        for (promise, notes) in promises {
            match self.read_back(&promise) {
                Err(failure) if failure.code == UNSETTLED && may_wait => {
                    job.unconfirmed.push_back((promise, notes))
                }
                Err(failure) => job.changes.fail(&promise.id, &failure),
                Ok(()) if notes.is_empty() => {}
                Ok(()) => {
                    job.changes.changed.extend(notes);
                    if let Some(failure) =
                        self.registry.stale_cache(&promise.id)?.and_then(|cache| cache.failure)
                    {
                        job.changes.left(Some(&promise.id), format!("its cached data: {}", failure.message));
                    }
                    job.spreading.extend(self.other_masters().next().map(|_| promise.id));
                }
            }
        }
        Ok(())
    }

    fn wind_up(&mut self, job: &mut Job, batch: usize) -> Result<Next> {
        let (now, waiting) = (self.now.listened, job.unconfirmed.len());
        if waiting > 0 {
            let may_wait = job.may_wait(CACHE_PATIENCE, now);
            let promises = job.unconfirmed.drain(..batch.min(waiting)).collect();
            self.confirm(job, promises, may_wait)?;
            if job.unconfirmed.len() == waiting {
                return Ok(Next::Pause);
            }
            job.waiting_since = job.waiting_since.filter(|_| !may_wait && !job.unconfirmed.is_empty());
            return Ok(Next::Turn);
        }
        if let Task::Order(order) = &job.task
            && !std::mem::replace(&mut job.is_concluded, true)
        {
            self.conclude(order, &mut job.changes)?;
        }
        if !job.spreading.is_empty() {
            return self.await_other_masters(job, batch);
        }
        for (master, ids) in std::mem::take(&mut job.behind) {
            let ids = text::count(ids, "id");
            job.changes.left(
                None,
                format!("the master {master} has yet to follow for {ids}; see: saltward master list"),
            );
        }
        Ok(Next::Nothing)
    }

    fn await_other_masters(&mut self, job: &mut Job, batch: usize) -> Result<Next> {
        let may_wait = job.may_wait(SPREAD_PATIENCE, self.now.listened);
        let absent = self.absent_masters()?;
        for _ in 0..batch {
            let Some(id) = job.spreading.last() else { break };
            let behind = self.masters_owed(id)?;
            if may_wait && behind.iter().any(|master| !absent.contains(master)) {
                return Ok(Next::Pause);
            }
            behind.into_iter().for_each(|master| *job.behind.entry(master.name.clone()).or_default() += 1);
            job.waiting_since = job.waiting_since.filter(|_| !may_wait);
            job.spreading.pop();
        }
        Ok(Next::Turn)
    }
}

impl Changes {
    fn fail(&mut self, id: &MinionId, failure: &Failure) {
        self.failed.push(Note { id: Some(id.clone()), message: failure.message.clone() });
        // Exit code 69 would say that the server cannot be reached.
        let kind = if failure.code == UNSETTLED { failure.kind } else { Kind::Failed };
        self.error.get_or_insert_with(|| failure.clone().of_kind(kind));
    }
}
