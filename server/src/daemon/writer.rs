//! Taking turns at the guardian, which does one thing at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result};
use tokio::time::sleep;

use super::server::Server;
use crate::guardian::{Guardian, Next, SETTLE_PATIENCE, UNSETTLED};
use crate::lock;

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

impl Server {
    /// Runs `work` in its turn, on a thread that may block. Once begun, it finishes even if the caller leaves.
    pub async fn guardian<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Guardian) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = async {
            let (server, mut guardian) = (self.clone(), self.guardian.clone().lock_owned().await);
            let work = tokio::task::spawn_blocking(move || {
                let now = server.clock.now();
                *lock(&server.turn_began) = Some(now.watch);
                let result = work(guardian.at(now));
                *lock(&server.turn_began) = None;
                server.clock.catch_up(guardian.watch());
                server.announce(guardian.take_announcements());
                result
            });
            work.await.map_err(|error| Kind::Failed.because("internal", error))?
        };
        tokio::select! {
            biased;
            result = turn => result,
            failure = self.until_stuck() => Err(failure),
        }
    }

    async fn until_stuck(&self) -> Failure {
        while lock(&self.turn_began).is_none_or(|began| self.clock.now().watch - began < LONGEST_TURN) {
            sleep(Duration::from_secs(1)).await;
        }
        Kind::Unreachable
            .because(
                STUCK,
                format_args!("Salt's key store or the registry has not answered for {}", Span(LONGEST_TURN)),
            )
            .next(
                "Check their disks and mounts. Heartbeats are still heard, and no key is changed meanwhile.",
            )
    }

    /// The same in `actor`'s name, tried again while someone else's change to the store is settling.
    pub async fn act<T, W>(self: &Arc<Self>, actor: &Arc<str>, work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnOnce(&mut Guardian) -> Result<T> + Clone + Send + 'static,
    {
        until_settled(SETTLE_PATIENCE, || {
            let (actor, work) = (actor.clone(), work.clone());
            self.guardian(move |guardian| work(guardian.on_behalf_of(&actor)))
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
            let turn = self.guardian(move |guardian| {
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
