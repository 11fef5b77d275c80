//! The jobs that are under way, and what the latest is doing.

use std::sync::Mutex;

use saltward_base::lock;

#[derive(Default)]
pub struct Progress(Mutex<(usize, Option<String>)>);

/// While one exists, an AES rotation that can wait does, so that all of a job's removals share one.
pub struct UnderWay<'a>(&'a Progress);

impl Progress {
    pub fn begin_job(&self) -> UnderWay<'_> {
        lock(&self.0).0 += 1;
        UnderWay(self)
    }

    pub fn has_jobs(&self) -> bool {
        lock(&self.0).0 > 0
    }

    pub fn show(&self, step: &str) {
        lock(&self.0).1 = Some(step.to_owned());
    }

    pub fn step(&self) -> Option<String> {
        lock(&self.0).1.clone()
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let (jobs, step) = &mut *lock(&self.0.0);
        *jobs -= 1;
        step.take_if(|_| *jobs == 0);
    }
}
