//! Trying again until a command's time is up.

use std::time::Duration;

use saltward_base::{Failure, Kind};
use saltward_proto::pace::{Backoff, FIRST_PAUSE, LONGEST_PAUSE, jittered};
use tokio::time::{Instant, sleep_until};

/// How long a command keeps trying.
pub struct Patience {
    deadline: Instant,
    backoff: Backoff,
    last_told: String,
}

impl Patience {
    pub fn new(wait: Duration) -> Self {
        Self { deadline: Instant::now() + wait, backoff: Backoff::default(), last_told: String::new() }
    }

    /// Says what is in the way, and pauses. Returns false at once if the time is up.
    pub async fn outwait(&mut self, obstacle: &Failure, retry_after: Option<Duration>) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        if self.last_told != obstacle.code {
            tracing::info!("still trying: {obstacle}");
            self.last_told.clone_from(&obstacle.code);
        }
        let pause = retry_after.map_or_else(
            || self.backoff.next_pause(),
            |pause| jittered(pause.clamp(FIRST_PAUSE, LONGEST_PAUSE), 0.25),
        );
        sleep_until(self.deadline.min(Instant::now() + pause)).await;
        true
    }

    /// Repeats `request` for as long as no server can be reached, or one says to wait.
    pub async fn insist<T>(
        &mut self,
        mut request: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match request().await {
                Err(failure)
                    if (failure.kind == Kind::Unreachable || failure.code == "waiting")
                        && self.outwait(&failure, None).await => {}
                result => return result,
            }
        }
    }
}
