//! Calls that may never return, such as a read from a dead mount.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::Mutex;

use crate::span::Span;
use crate::{Failure, Kind, Result};

/// Makes such calls one at a time on another thread, and gives up on one that takes too long.
///
/// A call that timed out blocks later calls until it returns, so a hang costs one thread however often it is
/// tried. The call may still take effect when it returns.
#[derive(Debug)]
pub struct Errands {
    place: &'static str,
    timeout: Duration,
    turn: Arc<Mutex<()>>,
}

impl Errands {
    /// `place` completes "… gave no answer".
    pub fn new(place: &'static str, timeout: Duration) -> Self {
        Self { place, timeout, turn: Arc::default() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let errand = async {
            let turn = self.turn.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || (call(), turn).0).await
        };
        tokio::time::timeout(self.timeout, errand)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| self.hung())?
    }

    /// For a single caller that may block. While an earlier call hangs, this fails at once.
    pub fn wait<T: Send + 'static>(&self, call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let turn = self.turn.clone().try_lock_owned().map_err(|_| self.hung())?;
        let (sender, receiver) = mpsc::channel();
        let errand = move || {
            let result = call();
            drop(turn);
            sender.send(result).ok();
        };
        std::thread::Builder::new().spawn(errand).map_err(|error| Kind::Failed.because("internal", error))?;
        receiver.recv_timeout(self.timeout).map_err(|_| self.hung())?
    }

    fn hung(&self) -> Failure {
        Kind::Unreachable
            .because("hung", format_args!("{} gave no answer within {}", self.place, Span(self.timeout)))
            .next("Check its disk or mount, and that it is not a named pipe.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_call_starts_while_an_earlier_one_hangs() {
        let errands = Errands::new("the disk", Duration::from_millis(20));
        let (release, held) = mpsc::channel::<()>();
        assert_eq!(errands.wait(move || Ok(held.recv().ok())).unwrap_err().code, "hung");
        assert_eq!(errands.wait(|| Ok(())).unwrap_err().code, "hung");
        assert_eq!(errands.run(|| Ok(())).await.unwrap_err().code, "hung");

        drop(release);
        let errands = Errands { timeout: Duration::from_secs(60), ..errands };
        assert_eq!((errands.run(|| Ok(1)).await, errands.wait(|| Ok(2))), (Ok(1), Ok(2)));
    }
}
