//! The one writer: everyone takes turns at the guardian, which does one thing at a time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result, lock};
use tokio::time::sleep;

use super::clock::Clock;
use super::counters::Counters;
use super::outbox::Outbox;
use crate::guardian::{CatchUp, Guardian, Next, SETTLE_PATIENCE, UNSETTLED};
use crate::model::{ListenTime, Now};

/// The code of the failure while one turn does not end.
pub const STUCK: &str = "stuck";

/// No turn takes this long unless a disk or the database hangs.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// How often work that waits for something looks again.
pub const POLL: Duration = Duration::from_millis(50);

/// Batches are sized so that a turn takes about this long, whatever the disk and the database.
const BULK_TURN: Duration = Duration::from_millis(40);

/// The smallest batch, which is also the first, and the largest. A run of cheap ids may end at any time.
const BATCHES: [usize; 2] = [8, 200];

pub struct Writer {
    /// Fair, so that a flood of requests cannot starve the timers.
    guardian: Arc<tokio::sync::Mutex<Guardian>>,
    turn_began: Mutex<Option<ListenTime>>,
    clock: Clock,
    /// What turns have to announce.
    pub outbox: Outbox,
    pub counters: Counters,
}

impl Writer {
    pub fn new(guardian: Guardian, clock: Clock) -> Self {
        let (turn_began, outbox, counters) = Default::default();
        Self { guardian: Arc::new(guardian.into()), turn_began, clock, outbox, counters }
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
                let now = writer.now();
                *lock(&writer.turn_began) = Some(now.listened);
                let result = work(guardian.at(now));
                *lock(&writer.turn_began) = None;
                writer.clock.catch_up(guardian.watch());
                let announcements = guardian.take_announcements();
                announcements.iter().for_each(|announcement| writer.counters.count(announcement));
                if !guardian.dry_run {
                    writer.outbox.post(announcements);
                }
                result
            });
            work.await.map_err(|error| Kind::Failed.because("internal", error))?
        };
        tokio::select! {
            biased;
            result = turn => result,
            () = self.until_a_turn_lasts(LONGEST_TURN) => Err(stuck()),
        }
    }

    fn has_turn_lasted(&self, time: Duration) -> bool {
        lock(&self.turn_began).is_some_and(|began| self.now().listened - began >= time)
    }

    async fn until_a_turn_lasts(&self, time: Duration) {
        while !self.has_turn_lasted(time) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// A turn in `actor`'s name, tried again while someone else's change to the store is settling.
    pub async fn act<T, W>(self: &Arc<Self>, actor: &Arc<str>, work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnOnce(&mut Guardian) -> Result<T> + Clone + Send + 'static,
    {
        until_settled(SETTLE_PATIENCE, || {
            let (actor, work) = (actor.clone(), work.clone());
            self.turn(move |guardian| work(guardian.on_behalf_of(&actor)))
        })
        .await
    }

    /// Takes turn after turn until `step` needs no more, and returns `state` with how the last one went.
    /// `step` is told how many ids to deal with. If the caller leaves, the work stops between two turns.
    pub async fn in_turns<S, F>(self: &Arc<Self>, mut state: S, step: F) -> Result<(S, Result<()>)>
    where
        S: Send + 'static,
        F: Fn(&mut Guardian, &mut S, usize) -> Result<Next> + Clone + Send + 'static,
    {
        let mut batch = BATCHES[0];
        loop {
            let step = step.clone();
            let turn = self.turn(move |guardian| {
                let began = Instant::now();
                Ok((step(guardian, &mut state, batch), began.elapsed(), state))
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

    /// Does `work` for all of `items`, a batch in each turn, and returns the result of each batch.
    pub async fn in_batches<I, T>(
        self: &Arc<Self>,
        items: Vec<I>,
        work: fn(&mut Guardian, &[I]) -> Result<T>,
    ) -> Result<Vec<T>>
    where
        I: Send + 'static,
        T: Send + 'static,
    {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let step =
            move |guardian: &mut Guardian, (items, results): &mut (std::vec::IntoIter<I>, Vec<T>), batch| {
                results.push(work(guardian, &items.take(batch).collect::<Vec<_>>())?);
                Ok(Next::turn_if(items.len() > 0))
            };
        let ((_, results), ended) = self.in_turns((items.into_iter(), Vec::new()), step).await?;
        ended.map(|()| results)
    }

    pub async fn finish_owed_work(self: &Arc<Self>) -> Result<()> {
        let ids = self.turn(Guardian::ids_with_work).await?;
        self.in_batches(ids, Guardian::reconcile).await.map(drop)
    }

    /// Has recent changes to the store judged, so that what follows shows what `salt-key` just did.
    pub async fn catch_up(self: &Arc<Self>) {
        // If judging fails, so does the duty that does it, and `status` must still work in order to say so.
        self.in_turns(CatchUp::default(), Guardian::catch_up).await.ok();
    }
}

pub fn stuck() -> Failure {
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
