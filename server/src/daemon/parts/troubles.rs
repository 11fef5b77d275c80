//! The duties that failed when they were last tried, by problem code.

use std::collections::BTreeMap;
use std::sync::Mutex;

use saltward_base::{Failure, Result, lock};

use super::writer::STUCK;
use crate::api::Problem;
use crate::model::Reach;
use crate::registry::DOWN;

#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<&'static str, Failure>>);

impl Troubles {
    /// Records how a duty went. A failure is logged once, and shows in `status` until the duty succeeds.
    pub fn report<T>(&self, code: &'static str, result: Result<T>) -> Option<T> {
        let mut troubles = lock(&self.0);
        // Every duty fails while the database is down or the writer is stuck, and one speaks for them all.
        let cause = result.as_ref().err().map(|failure| failure.code.as_str());
        if cause.is_some_and(|cause| [DOWN, STUCK].contains(&cause) && cause != code) {
            return None;
        }
        match &result {
            Ok(_) => drop(troubles.remove(code)),
            Err(failure) if troubles.insert(code, failure.clone()).as_ref() != Some(failure) => {
                tracing::error!(code, "{failure}")
            }
            Err(_) => {}
        }
        result.ok()
    }

    /// Fails while this server cannot learn what the others decide.
    pub fn check_in_touch(&self) -> Result<()> {
        lock(&self.0).get(DOWN).cloned().map_or(Ok(()), Err)
    }

    /// A cause can name any id, so with a glob only the code is told.
    pub fn problems(&self, reach: &Reach) -> Vec<Problem> {
        let problem = |(&code, failure): (&&str, _)| match code {
            _ if reach.is_whole() || [DOWN, STUCK, "master-down", "too-busy"].contains(&code) => {
                Problem::from_failure(code, [], failure)
            }
            _ => Problem::new(
                code,
                [],
                "one of the server's duties is failing",
                "On the master: saltward status",
            ),
        };
        lock(&self.0).iter().map(problem).collect()
    }
}
