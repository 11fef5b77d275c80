//! What people have been shown, until they answer.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use saltward_base::{Kind, Result, lock};
use saltward_proto::random_name;

use super::caller::Caller;
use crate::commands::orders::Preview;

/// One that is refused is never taken, so an operator's own oldest make room.
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub struct Previews(Mutex<HashMap<Arc<str>, Named>>);

type Named = VecDeque<(String, Preview)>;

impl Previews {
    /// Returns its name.
    pub fn keep(&self, caller: &Caller, preview: Preview) -> String {
        let (name, mut all) = (random_name::<8>(), lock(&self.0));
        let kept = all.entry(caller.name.clone()).or_default();
        kept.push_front((name.clone(), preview));
        kept.truncate(MOST_KEPT);
        name
    }

    pub fn take(&self, caller: &Caller, name: &str) -> Result<Preview> {
        let mut all = lock(&self.0);
        let kept = all.entry(caller.name.clone()).or_default();
        let found = kept.iter().position(|(known, _)| known == name).and_then(|place| kept.remove(place));
        found.map(|(_, preview)| preview).ok_or_else(|| {
            let cause = "the server no longer knows what you were shown, so nothing was changed";
            Kind::Failed.because("overtaken", cause).next("Run the command again.")
        })
    }
}
