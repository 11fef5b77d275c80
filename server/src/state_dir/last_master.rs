//! What the Salt master said when it was last asked, which holds while it is down.

use std::path::Path;

use saltward_base::durable::NewFile;
use saltward_base::{Kind, Result, text};
use saltward_salt::RunningMaster;

const FILE_NAME: &str = "last-master.json";

/// A file that is damaged, or is about another master, counts as none: the master can be asked again.
pub fn load(state_dir: &Path, salt_dir: &Path) -> RunningMaster {
    let text = text::read(&state_dir.join(FILE_NAME)).ok().flatten();
    let answers = text.and_then(|text| serde_json::from_str::<RunningMaster>(&text).ok());
    let is_this_masters = |answers: &RunningMaster| answers.config_dir == salt_dir;
    answers.filter(is_this_masters).unwrap_or_default()
}

pub fn save(state_dir: &Path, answers: &RunningMaster) -> Result<()> {
    if load(state_dir, &answers.config_dir) == *answers {
        return Ok(());
    }
    let json =
        serde_json::to_string_pretty(answers).map_err(|error| Kind::Failed.because("internal", error))?;
    NewFile::with_mode(0o600).write(&state_dir.join(FILE_NAME), json + "\n")
}
