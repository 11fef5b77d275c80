//! How often in an hour one machine or credential may do something that the registry keeps a record of.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use saltward_base::{Kind, Result, lock};

use crate::model::ListenTime;

const HOUR: Duration = Duration::from_secs(3600);

pub struct Allowance {
    /// In the plural.
    what: &'static str,
    max_per_hour: u32,
    hour: Mutex<Hour>,
}

#[derive(Default)]
struct Hour {
    began: ListenTime,
    spent: HashMap<String, u32>,
}

impl Allowance {
    pub fn new(what: &'static str, max_per_hour: u32) -> Self {
        Self { what, max_per_hour, hour: Mutex::default() }
    }

    /// Does `work` unless `who` has used the allowance up. Call it in the writer's turn: then neither requests that
    /// come at once nor a sender who hangs up can get past it. Only a success that `counts` is remembered.
    pub fn spend<T>(
        &self,
        who: &str,
        now: ListenTime,
        counts: impl FnOnce(&T) -> bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut hour = lock(&self.hour);
        if now - hour.began >= HOUR {
            *hour = Hour { began: now, spent: HashMap::new() };
        }
        if hour.spent.get(who).is_some_and(|&spent| spent >= self.max_per_hour) {
            let cause = format!("{who} has had its {} {} for this hour", self.max_per_hour, self.what);
            let next = "Try again later. The master's log shows what they were: saltward log";
            return Err(Kind::Unreachable.because("rate-limited", cause).next(next));
        }
        let result = work()?;
        if counts(&result) {
            *hour.spent.entry(who.to_owned()).or_default() += 1;
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_count_and_only_against_their_own_hour_and_asker() {
        let allowance = Allowance::new("changes", 2);
        let ask = |who, millis, is_change: bool| {
            allowance.spend(who, ListenTime(millis), |&is_change| is_change, || Ok(is_change)).is_ok()
        };
        assert_eq!(
            [true, false, true, true].map(|is_change| ask("a", 0, is_change)),
            [true, true, true, false]
        );
        assert!(ask("b", 0, true));
        assert_eq!([3_599_999, 3_600_000].map(|millis| ask("a", millis, true)), [false, true]);
    }
}
