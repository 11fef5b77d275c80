//! Pauses before trying again something that costs the master each time.

use std::time::Duration;

pub const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(900);

#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.0 = (2 * self.0).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_quarter_of_an_hour() {
        let mut backoff = Backoff::default();
        assert_eq!(
            [(); 10].map(|()| backoff.next_pause().as_secs()),
            [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]
        );
    }
}
