//! The one writer: everyone takes turns at the guardian, which does one thing at a time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result, lock};
use saltward_proto::MinionId;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::{sleep, timeout};

use super::clock::Clock;
use super::counters::Counters;
use super::outbox::Outbox;
use crate::guardian::{Guardian, Next};
use crate::keys::UNSETTLED;
use crate::model::{Access, ListenTime, Now};
use crate::registry::{Context, Transaction};

/// The code of the failure while one turn does not end.
pub const STUCK: &str = "stuck";

/// No turn takes this long unless a disk or the database hangs.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// How long a reader waits for the turn that is under way.
const READER_PATIENCE: Duration = Duration::from_millis(250);

/// How often work that waits for something looks again.
pub const POLL: Duration = Duration::from_millis(50);

/// Batches are sized so that a turn takes about this long, whatever the disk and the database.
const BULK_TURN: Duration = Duration::from_millis(40);

/// The smallest batch, which is also the first, and the largest. A run of cheap ids may end at any time.
const BATCHES: [usize; 2] = [8, 200];

/// Work that only reads, and can be sent to another thread.
pub trait View<T>: FnOnce(&Context) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&Context) -> Result<T> + Send + 'static> View<T> for F {}

pub struct Writer {
    /// Fair, so that a flood of requests cannot starve the timers.
    guardian: Arc<tokio::sync::Mutex<Guardian>>,
    /// By `awake`.
    turn_began: Mutex<Option<ListenTime>>,
    /// It is wound at each reading, so it stops only while the process does.
    awake: Clock,
    /// Written during each turn. Unlike the guardian, it has no queue of turns.
    in_turn: RwLock<()>,
    /// Why every change of keys is refused. Each turn reads it, so it can be set while the writer is stuck.
    store_doubt: Mutex<Option<Failure>>,
    pub clock: Clock,
    /// What turns have to announce.
    pub outbox: Outbox,
    pub counters: Counters,
}

impl Writer {
    pub fn new(guardian: Guardian, clock: Clock) -> Self {
        Self {
            guardian: Arc::new(guardian.into()),
            turn_began: Mutex::default(),
            awake: Clock::resume_from(ListenTime(0)),
            in_turn: RwLock::default(),
            store_doubt: Mutex::default(),
            clock,
            outbox: Outbox::default(),
            counters: Counters::default(),
        }
    }

    /// It holds from the next turn, for work that is queued already too.
    pub fn doubt_store(&self, doubt: Option<Failure>) {
        *lock(&self.store_doubt) = doubt;
    }

    pub fn is_store_in_doubt(&self) -> bool {
        lock(&self.store_doubt).is_some()
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    /// Runs `work` in its turn, on a thread that may block. Once begun, it finishes even if the caller leaves.
    pub async fn turn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Guardian) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = async {
            let (writer, mut guardian) = (self.clone(), self.guardian.clone().lock_owned().await);
            let work = tokio::task::spawn_blocking(move || {
                *lock(&writer.turn_began) = Some(writer.time_awake());
                let _in_turn = writer.in_turn.blocking_write();
                guardian.doubt_store(lock(&writer.store_doubt).clone());
                let result = work(guardian.at(writer.now()));
                *lock(&writer.turn_began) = None;
                writer.clock.catch_up(guardian.context().now.listened);
                let announcements = guardian.end_turn();
                announcements.iter().for_each(|announcement| writer.counters.count(announcement));
                if !guardian.context().dry_run {
                    writer.outbox.post(announcements);
                }
                result
            });
            work.await.map_err(|error| Kind::Failed.because("internal", error))?
        };
        self.unless_stuck(turn).await
    }

    /// A turn that only reads.
    pub async fn look<T: Send + 'static>(self: &Arc<Self>, read: impl View<T>) -> Result<T> {
        self.look_as(Access::MASTER, read).await
    }

    pub async fn look_as<T: Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        read: impl View<T>,
    ) -> Result<T> {
        self.turn(|guardian| read(guardian.within(access).context())).await
    }

    /// A turn that is one transaction.
    pub async fn transact<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.turn(|guardian| guardian.transact(work)).await
    }

    /// No turn begins while the result is held. It is `None` if the turn that is under way is a slow one.
    pub async fn between_turns(&self) -> Option<RwLockReadGuard<'_, ()>> {
        timeout(READER_PATIENCE, self.in_turn.read()).await.ok()
    }

    /// Gives up on `work` once any one turn has lasted for `time`.
    pub async fn unless_hung<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let hung = async {
            while !self.has_turn_lasted(time) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = hung => None,
        }
    }

    pub async fn unless_stuck<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.unless_hung(LONGEST_TURN, work).await.unwrap_or_else(|| Err(stuck()))
    }

    pub fn check_not_stuck(&self) -> Result<()> {
        if self.has_turn_lasted(LONGEST_TURN) { Err(stuck()) } else { Ok(()) }
    }

    fn has_turn_lasted(&self, time: Duration) -> bool {
        lock(&self.turn_began).is_some_and(|began| self.time_awake() - began >= time)
    }

    fn time_awake(&self) -> ListenTime {
        self.awake.wind();
        self.awake.now().listened
    }

    /// Takes turn after turn until `step` needs no more, and returns `state` with how the last one went.
    /// `step` is told how many ids to deal with. If the caller leaves, the work stops between two turns.
    pub async fn in_turns<S, F>(self: &Arc<Self>, mut state: S, step: F) -> Result<(S, Result<()>)>
    where
        S: Send + 'static,
        F: Fn(&mut S, &mut Guardian, usize) -> Result<Next> + Clone + Send + 'static,
    {
        let mut batch = BATCHES[0];
        loop {
            let step = step.clone();
            let turn = self.turn(move |guardian| {
                let began = Instant::now();
                Ok((step(&mut state, guardian, batch), began.elapsed(), state))
            });
            let (next, took, rest) = turn.await?;
            state = rest;
            match next {
                Ok(Next::Turn) => batch = next_batch(batch, took),
                Ok(Next::Pause) => sleep(POLL).await,
                ended => return Ok((state, ended.map(drop))),
            }
        }
    }

    /// Does `work` for all of `items`, a batch in each turn.
    pub async fn in_batches<I: Send + 'static, T: 'static>(
        self: &Arc<Self>,
        items: Vec<I>,
        work: impl Fn(&mut Guardian, &[I]) -> Result<T> + Clone + Send + 'static,
    ) -> Result<()> {
        let step = move |items: &mut std::vec::IntoIter<I>, guardian: &mut Guardian, batch| {
            work(guardian, &items.take(batch).collect::<Vec<_>>()).map(|_| Next::turn_if(items.len() > 0))
        };
        if items.is_empty() { Ok(()) } else { self.in_turns(items.into_iter(), step).await?.1 }
    }

    /// The same, where each batch is one transaction.
    pub async fn for_each_id(
        self: &Arc<Self>,
        ids: Vec<MinionId>,
        work: fn(&Transaction, &MinionId) -> Result<()>,
    ) -> Result<()> {
        self.in_batches(ids, move |guardian, some| {
            guardian.transact(|tx| some.iter().try_for_each(|id| work(tx, id)))
        })
        .await
    }

    pub async fn finish_owed_work(self: Arc<Self>) -> Result<()> {
        let ids = self.turn(|guardian| guardian.synced()?.ids_with_work()).await?;
        self.in_batches(ids, Guardian::reconcile).await
    }
}

fn stuck() -> Failure {
    let cause = format!("Salt's key store or the registry has not answered for {}", Span(LONGEST_TURN));
    let next = "Check their disks and mounts. Heartbeats are still heard, and no key is changed meanwhile.";
    Kind::Unreachable.because(STUCK, cause).next(next)
}

/// Tries again, for at most `patience`, while the failure is one that passes by itself.
pub async fn until_settled<T, F>(patience: Duration, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(failure) if failure.code == UNSETTLED && Instant::now() < deadline => sleep(4 * POLL).await,
            result => return result,
        }
    }
}

fn next_batch(batch: usize, took: Duration) -> usize {
    let fitting = batch as u128 * BULK_TURN.as_micros() / took.as_micros().max(1);
    usize::try_from(fitting).unwrap_or(usize::MAX).min(2 * batch).clamp(BATCHES[0], BATCHES[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_grows_slowly_and_shrinks_at_once() {
        let after = |batch, millis| next_batch(batch, Duration::from_millis(millis));
        assert_eq!(
            [after(50, 0), after(100, 40), after(100, 200), after(8, 5000), after(190, 1)],
            [100, 100, 20, 8, 200]
        );
    }
}
