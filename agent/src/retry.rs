//! Trying again until a command's time is up.

use std::time::Duration;

use saltward_base::{Failure, Kind};
use saltward_proto::pace::{Backoff, FIRST_PAUSE, LONGEST_PAUSE, jittered};
use tokio::time::{Instant, sleep_until};

/// A command's deadline, and the pauses between its tries.
pub struct Retry {
    deadline: Instant,
    backoff: Backoff,
    last_logged_code: String,
}

impl Retry {
    pub fn new(wait: Duration) -> Self {
        Self { deadline: Instant::now() + wait, backoff: Backoff::default(), last_logged_code: String::new() }
    }

    /// Logs the obstacle, and pauses. Returns false at once if the time is up.
    pub async fn pause_after(&mut self, obstacle: &Failure, retry_after: Option<Duration>) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        if self.last_logged_code != obstacle.code {
            tracing::info!("still trying: {obstacle}");
            self.last_logged_code.clone_from(&obstacle.code);
        }
        let pause = retry_after.map_or_else(
            || self.backoff.next_pause(),
            |pause| jittered(pause.clamp(FIRST_PAUSE, LONGEST_PAUSE), 0.25),
        );
        sleep_until(self.deadline.min(Instant::now() + pause)).await;
        true
    }

    /// Repeats `request` for as long as no server can be reached, or one says to wait.
    pub async fn repeat<T>(
        &mut self,
        mut request: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match request().await {
                Err(failure)
                    if (failure.kind == Kind::Unreachable || failure.code == "waiting")
                        && self.pause_after(&failure, None).await => {}
                result => return result,
            }
        }
    }
}
