//! Work on any number of ids, done a batch at a time so that others get their turn in between.
//!
//! Each batch is settled, decided in one transaction, written, and read back from Salt's store. Only then is
//! it reported. A job that is abandoned leaves whole batches, and its command can be given again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;

use super::catch_up::{CatchUp, SETTLE_PATIENCE};
use super::{Guardian, Next, Task};
use crate::api::{Changes, Note, Order};
use crate::commands::orders::{Consent, HolderPing, Preview};
use crate::commands::read_back::Promise;
use crate::commands::{backup, orders};
use crate::keys::{self, UNSETTLED};
use crate::model::Now;
use crate::registry::{Context, Transaction};

/// How long to wait, with no progress, for Salt to clear its cache.
pub const CACHE_PATIENCE: Duration = Duration::from_secs(40);

/// The same for the other masters to write their stores.
pub const REPLICATION_PATIENCE: Duration = Duration::from_secs(15);

/// What was decided for an id, with the lines that will report it.
type Pledge = (Promise, Vec<Note>);

pub struct Job {
    task: Task,
    /// Every transaction is rolled back, and this is what they were about.
    rehearsed: Option<Preview>,
    /// What a person has agreed to.
    confirmed: Option<Preview>,
    consent: Consent,
    catch_up: Option<CatchUp>,
    /// Whether the ids can be chosen: all that bears on the choice has been judged.
    is_prepared: bool,
    /// `None` until they have been chosen.
    ids: Option<VecDeque<MinionId>>,
    done: usize,
    is_concluded: bool,
    /// What has yet to be read back.
    unconfirmed: VecDeque<Pledge>,
    /// What the other masters may have yet to write, and how much each has been given up on.
    replicating: Vec<MinionId>,
    behind: BTreeMap<String, usize>,
    waiting_since: Option<Now>,
    changes: Changes,
}

impl Job {
    pub fn new(task: Task) -> Self {
        let dry_run = matches!(&task, Task::Prune(prune, _) | Task::PruneFiles(prune) if !prune.yes);
        Self {
            catch_up: (matches!(task, Task::Order(_)) && !task.is_urgent()).then(CatchUp::default),
            task,
            rehearsed: None,
            confirmed: None,
            consent: Consent::default(),
            is_prepared: false,
            ids: None,
            done: 0,
            is_concluded: false,
            unconfirmed: VecDeque::new(),
            replicating: Vec::new(),
            behind: BTreeMap::new(),
            waiting_since: None,
            changes: Changes { dry_run, ..Changes::default() },
        }
    }

    /// It only reports what it would do.
    #[must_use]
    pub fn rehearsed(self) -> Self {
        let preview = Preview::after(self.consent.ping.clone());
        Self { rehearsed: Some(preview), changes: Changes { dry_run: true, ..self.changes }, ..self }
    }

    #[must_use]
    pub fn limited_to(mut self, preview: Preview) -> Self {
        self.consent.is_given = true;
        if self.consent.ping.sent().is_none() {
            self.consent.ping = preview.ping.clone();
        }
        Self { confirmed: Some(preview), ..self }
    }

    /// It may take the key of a live or protected machine.
    #[must_use]
    pub fn with_yes(mut self, yes: bool) -> Self {
        self.consent.is_given = yes;
        self
    }

    /// This comes before [`Self::rehearsed`] and [`Self::limited_to`].
    #[must_use]
    pub fn after_ping(mut self, ping: HolderPing) -> Self {
        self.consent.ping = ping;
        self
    }

    pub fn take_preview(&mut self) -> Option<Preview> {
        self.rehearsed.take()
    }

    /// How many ids it has dealt with, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        (self.done, self.done + self.ids.as_ref().map_or(0, VecDeque::len))
    }

    /// `ended` is how its last turn went. With nothing else to tell, a failure is all that is told.
    pub fn report(mut self, ended: Result<()>) -> Result<Changes> {
        let is_for_one = self.task.named().is_some() && self.done <= 1;
        if let Err(failure) = ended {
            self.unconfirmed.iter().for_each(|(promise, _)| self.changes.fail(&promise.id, &failure));
            self.changes.error = Some(failure);
        }
        match self.changes.error.clone() {
            Some(failure) if is_for_one || self.done == 0 => Err(failure),
            _ => Ok(self.changes),
        }
    }

    /// The task whose [ids](Task::ids) the job is ready for. A caller that [gives](Self::set_ids) them keeps that work
    /// out of the writer's turn.
    pub fn awaits_ids(&self) -> Option<&Task> {
        (self.is_prepared && self.ids.is_none()).then_some(&self.task)
    }

    pub fn set_ids(&mut self, ids: BTreeSet<MinionId>) {
        self.ids = Some(ids.into_iter().collect());
    }

    /// Takes one turn, for at most `batch` ids.
    pub fn advance(&mut self, guardian: &mut Guardian, batch: usize) -> Result<Next> {
        match self.catch_up.as_mut().map_or(Ok(Next::Nothing), |it| it.advance(guardian, batch))? {
            Next::Nothing => self.catch_up = None,
            next => return Ok(next),
        }
        let attempt = match &self.ids {
            None if !self.is_prepared => self.prepare(guardian),
            None => self.task.ids(guardian.context()).map(|ids| self.set_ids(ids)),
            Some(ids) if !ids.is_empty() => self.work_on(guardian, batch),
            Some(_) => return self.finish(guardian, batch),
        };
        match attempt {
            Err(failure)
                if failure.code == UNSETTLED && self.may_wait(guardian.context(), SETTLE_PATIENCE) =>
            {
                self.catch_up = (self.ids.is_none() && self.task.named().is_none()).then(CatchUp::default);
                Ok(Next::Pause)
            }
            attempt => attempt.map(|()| self.waiting_since = None).map(|()| Next::Turn),
        }
    }

    fn may_wait(&mut self, cx: &Context, patience: Duration) -> bool {
        !cx.now.has_waited(*self.waiting_since.get_or_insert(cx.now), patience)
    }

    fn prepare(&mut self, guardian: &mut Guardian) -> Result<()> {
        let cx = guardian.synced()?;
        match &self.task {
            Task::Order(Order::RestoreSince(order)) => {
                guardian.parts.observer.look_for_unreported_losses(&guardian.cx)?;
                orders::check_deletions_have_stopped(&guardian.cx, order)?;
            }
            Task::Prune(_, ping) | Task::Expire(ping) => {
                ping.answered.iter().for_each(|id| cx.roster.note_seen(id, true, cx.now));
                guardian.protect_syndics()?;
                guardian.check_brakes()?;
            }
            Task::Order(_) | Task::PruneFiles(_) | Task::FinishPrune(_) => {}
        }
        self.is_prepared = true;
        // One named id takes no matching, and so no turn of its own.
        if self.task.named().is_some() {
            self.set_ids(self.task.ids(guardian.context())?);
        }
        Ok(())
    }

    fn work_on(&mut self, guardian: &mut Guardian, batch: usize) -> Result<()> {
        let mut ids: Vec<_> = self.ids.iter().flatten().take(batch).cloned().collect();
        let (taken, mut changes) = (ids.len(), Changes::default());
        if self.task.writes_files() {
            ids = self.settled(guardian, ids, &mut changes)?;
        }
        let (more, mut promises) = match self.rehearsed {
            Some(_) => self.rehearse(guardian, ids.clone(), &mut changes).map(|()| Default::default())?,
            None => self.decide(guardian, &ids, &mut changes)?,
        };
        if let Some(left) = &mut self.ids {
            left.drain(..taken);
            left.extend(more);
        }
        self.done += taken;
        self.changes.absorb(changes);
        guardian.reconcile(&ids).inspect_err(|_| self.unconfirmed.extend(promises.drain(..)))?;
        self.confirm(guardian.context(), promises, true)
    }

    /// Those of `ids` on whose files a decision can rest.
    fn settled(
        &self,
        guardian: &mut Guardian,
        ids: Vec<MinionId>,
        out: &mut Changes,
    ) -> Result<Vec<MinionId>> {
        guardian.settle_all(&ids)?;
        let (task, mut settled) = (&self.task, Vec::new());
        for id in ids {
            match keys::check_settled(guardian.context(), &id, task.is_urgent()) {
                Ok(()) => settled.push(id),
                Err(failure) if task.named() == Some(&id) => return Err(failure),
                // Its key has just been deleted, which spares the trouble.
                Err(failure) if failure.code == UNSETTLED && !matches!(task, Task::Order(_)) => {
                    settled.push(id)
                }
                Err(failure) => out.fail(&id, &failure),
            }
        }
        Ok(settled)
    }

    /// Returns the further ids that the task turns out to concern, and what has to be read back.
    fn decide(
        &self,
        guardian: &mut Guardian,
        ids: &[MinionId],
        out: &mut Changes,
    ) -> Result<(Vec<MinionId>, Vec<Pledge>)> {
        let (task, mut notes, mut more) = (&self.task, Vec::new(), Vec::new());
        let ((), promises) = guardian.decide(if task.writes_files() { ids } else { &[] }, |tx, pings| {
            self.check_role(tx)?;
            for id in ids {
                let is_allowed = match (task, &self.confirmed) {
                    (Task::Order(order), Some(preview)) => preview.allows(tx, order, id, out)?,
                    _ => true,
                };
                if is_allowed {
                    more.extend(task.decide(tx, pings, &self.consent, id, out)?);
                }
                notes.extend(task.writes_files().then(|| std::mem::take(&mut out.changed)));
            }
            Ok(())
        })?;
        Ok((more, promises.into_iter().zip(notes).collect()))
    }

    /// What a role allows can turn on the state of the id, so this shares the decision's transaction.
    fn check_role(&self, tx: &Transaction) -> Result<()> {
        self.check_credential(tx)?;
        let Task::Order(order) = &self.task else { return Ok(()) };
        orders::approver::check(tx, order, self.consent.ping.sent())
    }

    /// A credential that only a restored backup knows of may still ban and pause, which let nobody in.
    fn check_credential(&self, cx: &Context) -> Result<()> {
        match self.task {
            Task::Order(Order::Ban(_) | Order::Pause) => Ok(()),
            _ => backup::check_credential(cx, cx.access.credential.as_deref()),
        }
    }

    /// Further ids share the transaction, since what concerns them would not outlast it.
    fn rehearse(&mut self, guardian: &mut Guardian, ids: Vec<MinionId>, out: &mut Changes) -> Result<()> {
        let mut ids = VecDeque::from(ids);
        guardian.rehearse(|tx, pings| {
            self.check_role(tx)?;
            while let Some(id) = ids.pop_front() {
                let mut own = Changes::default();
                self.rehearsed.iter_mut().try_for_each(|preview| preview.add(tx, &id))?;
                ids.extend(self.task.decide(tx, pings, &self.consent, &id, &mut own)?);
                out.absorb(own);
            }
            Ok(())
        })
    }

    /// Those that are not kept yet go to the end of the line, if they `may_wait`.
    fn confirm(&mut self, cx: &Context, promises: Vec<Pledge>, may_wait: bool) -> Result<()> {
        for (promise, notes) in promises {
            match promise.read_back(cx) {
                Err(it) if it.code == UNSETTLED && may_wait => self.unconfirmed.push_back((promise, notes)),
                Err(failure) => self.changes.fail(&promise.id, &failure),
                Ok(()) if notes.is_empty() => {}
                Ok(()) => {
                    self.changes.changed.extend(notes);
                    if let Some(failure) = cx.stale_cache(&promise.id)?.and_then(|cache| cache.failure) {
                        self.changes.left(Some(&promise.id), format!("its cached data: {}", failure.message));
                    }
                    self.replicating.extend(cx.other_masters().next().map(|_| promise.id));
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, guardian: &mut Guardian, batch: usize) -> Result<Next> {
        let waiting = self.unconfirmed.len();
        if waiting > 0 {
            let may_wait = self.may_wait(guardian.context(), CACHE_PATIENCE);
            let promises = self.unconfirmed.drain(..batch.min(waiting)).collect();
            self.confirm(guardian.context(), promises, may_wait)?;
            if self.unconfirmed.len() == waiting {
                return Ok(Next::Pause);
            }
            self.waiting_since = self.waiting_since.filter(|_| !may_wait && !self.unconfirmed.is_empty());
            return Ok(Next::Turn);
        }
        if !std::mem::replace(&mut self.is_concluded, true) {
            self.conclude(guardian)?;
        }
        if !self.replicating.is_empty() {
            return self.await_other_masters(guardian.context(), batch);
        }
        for (master, ids) in std::mem::take(&mut self.behind) {
            let behind = format!("the master {master} has yet to follow for {}", text::count(ids, "id"));
            self.changes.left(None, format!("{behind}; see: saltward master list"));
        }
        Ok(Next::Nothing)
    }

    fn conclude(&mut self, guardian: &mut Guardian) -> Result<()> {
        let (Task::Order(order), mut out) = (&self.task, Changes::default()) else { return Ok(()) };
        self.check_credential(guardian.context())?;
        let is_resume = matches!(order, Order::Resume | Order::ResumePool(_));
        let has_changed = !self.changes.changed.is_empty();
        let work = |tx: &mut Transaction, _: &mut _| orders::conclude(tx, order, has_changed, &mut out);
        match self.rehearsed {
            _ if self.changes.error.is_some() || order.named().is_some() => {}
            Some(_) => guardian.rehearse(work)?,
            None => guardian.decide(&[], work).map(drop)?,
        }
        if is_resume {
            // What was left alone during the pause is judged again.
            guardian.observer().hints().ask_for_rescan();
            guardian.check_brakes()?;
        }
        orders::advice(guardian.context(), order, &self.changes)?
            .into_iter()
            .for_each(|it| out.left(None, it));
        self.changes.absorb(out);
        Ok(())
    }

    fn await_other_masters(&mut self, cx: &Context, batch: usize) -> Result<Next> {
        let (may_wait, absent) = (self.may_wait(cx, REPLICATION_PATIENCE), cx.absent_masters()?);
        for _ in 0..batch {
            let Some(id) = self.replicating.last() else { break };
            let behind = cx.masters_owed(id)?;
            if may_wait && behind.iter().any(|master| !absent.contains(master)) {
                return Ok(Next::Pause);
            }
            behind.into_iter().for_each(|master| *self.behind.entry(master.name.clone()).or_default() += 1);
            self.waiting_since = self.waiting_since.filter(|_| !may_wait);
            self.replicating.pop();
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
