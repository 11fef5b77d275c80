//! What people have been shown, until they answer.

use std::collections::VecDeque;
use std::sync::Mutex;

use saltward_base::{Kind, Result, lock};
use saltward_proto::random_name;

use crate::commands::orders::Preview;

/// One that is refused is never taken, so the oldest make room.
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub struct Previews(Mutex<VecDeque<(String, Preview)>>);

impl Previews {
    /// Returns its name.
    pub fn keep(&self, preview: Preview) -> String {
        let (name, mut kept) = (random_name::<8>(), lock(&self.0));
        kept.push_front((name.clone(), preview));
        kept.truncate(MOST_KEPT);
        name
    }

    pub fn take(&self, name: &str) -> Result<Preview> {
        let mut kept = lock(&self.0);
        let found = kept.iter().position(|(known, _)| known == name).and_then(|place| kept.remove(place));
        found.map(|(_, preview)| preview).ok_or_else(|| {
            let cause = "the server no longer knows what you were shown, so nothing was changed";
            Kind::Failed.because("overtaken", cause).next("Run the command again.")
        })
    }
}
