//! Keeping file reads off the async workers, where one that hangs would stop the whole server.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use saltward_base::{Errands, Failure, Result};

/// The code of [`Errands`]' failure.
pub(crate) const HUNG: &str = "hung";

const TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `call`, which reads `files`. Each set of files has its own queue, so one hang blocks no other reads.
pub(crate) async fn reading<T: Send + 'static>(
    files: String,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    static ERRANDS: Mutex<BTreeMap<String, Arc<Errands>>> = Mutex::new(BTreeMap::new());
    let errands = (ERRANDS.lock().unwrap_or_else(PoisonError::into_inner).entry(files.clone()))
        .or_insert_with(|| Arc::new(Errands::new("the file system", TIMEOUT)))
        .clone();
    errands.run(|| Ok(call())).await.map_err(|failure| Failure {
        message: format!("cannot read {files}: {}", failure.message),
        ..failure
    })?
}
