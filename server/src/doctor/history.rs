//! How many keys have long left no trace in Salt.

use std::time::Duration;

use jiff::Timestamp;
use saltward_base::{Result, text};
use saltward_salt::{Folder, KeyStore, MasterConfig, Traces, last_job_returns};

use crate::views::evidence;

const MONTH: Duration = Duration::from_secs(30 * 86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// It is no fault, since an idle minion leaves no trace either.
pub fn sum_up_history(salt: &MasterConfig) -> Result<String> {
    let (store, now) = (KeyStore::of(salt)?, Timestamp::now());
    let ids = store.accepted_ids()?;
    let keys = text::count(ids.len(), "accepted key");
    if let Some(no_history) = evidence::no_history(salt) {
        return Ok(format!("{keys}; {no_history}"));
    }
    let returns = last_job_returns(salt);
    let last_trace = |id| {
        let trace = Traces::of(salt, id).latest().max(returns.get(id).copied());
        trace.or_else(|| store.written(Folder::Accepted, id))
    };
    let traces: Vec<_> = ids.iter().filter_map(last_trace).collect();
    Ok(match [MONTH, YEAR].map(|age| traces.iter().filter(|&&trace| trace <= now - age).count()) {
        [0, _] => format!("{keys}; none has been without a trace in Salt for a month"),
        [month, year] => format!(
            "{keys}: {month} with no trace in Salt for a month, and {year} of those with none for a year\n  \
             An idle minion leaves none either. To ping them, with the server running: \
             saltward prune --unseen-for 30d --history"
        ),
    })
}
