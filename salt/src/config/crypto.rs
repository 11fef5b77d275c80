//! The options that choose a minion's kind of key and its algorithms, and what the installed Salt makes of them.
//!
//! Each release takes other values, and older ones ignore some of the options. So saltward has no list: it asks.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use serde::Deserialize;

use super::options::Options;
use super::yaml::Value;
use super::{Build, BuildPaths, PathSource};

const NAMES: [&str; 4] = ["key_type", "signing_algorithm", "encryption_algorithm", "symmetric_algorithm"];

/// It gives Salt's config loader these options and no others, so no file is read or written, and nothing is looked up.
const QUESTION: &str = "
import json, signal, sys
signal.alarm(20)
import salt.config, salt.exceptions
refusal = None
try:
    salt.config.apply_minion_config(dict(json.loads(sys.argv[1]), id='saltward'))
except salt.exceptions.SaltConfigurationError as error:
    refusal = str(error)
print(json.dumps({'follows_key_type': 'key_type' in salt.config.DEFAULT_MINION_OPTS, 'refusal': refusal}))";

/// Asking starts Python, and the running agent wants the answer at each heartbeat.
static LAST_ANSWER: Mutex<Option<(Question, Option<CryptoSupport>)>> = Mutex::new(None);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CryptoOptions(BTreeMap<&'static str, String>);

/// What the installed Salt says of a minion's [`CryptoOptions`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct CryptoSupport {
    pub follows_key_type: bool,
    /// In Salt's own words, why the minion would not start.
    pub refusal: Option<String>,
}

#[derive(PartialEq, Eq)]
struct Question {
    options: CryptoOptions,
    minion: PathBuf,
    /// An upgrade of Salt replaces the minion's program.
    installed_at: i64,
}

impl CryptoOptions {
    pub(super) fn of(options: &Options) -> Self {
        let entry = |name| Some((name, options.raw(name).and_then(Value::printed)?));
        Self(NAMES.into_iter().filter_map(entry).collect())
    }

    pub fn key_type(&self) -> &str {
        self.0.get("key_type").map_or("rsa", String::as_str)
    }

    pub fn signing_algorithm(&self) -> Option<&str> {
        self.0.get("signing_algorithm").map(String::as_str)
    }

    /// Asks the installed Salt. `None` if no option is set, or if Salt is not found or does not answer.
    pub fn support(&self, paths: &BuildPaths) -> Option<CryptoSupport> {
        if self.0.is_empty() {
            return None;
        }
        let PathSource::Read(program) = &paths.source else { return None };
        let minion = program.canonicalize().ok()?;
        let installed_at = minion.metadata().ok()?.ctime();
        let question = Question { options: self.clone(), minion, installed_at };
        let mut last = LAST_ANSWER.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((asked, answer)) = &*last
            && *asked == question
        {
            return answer.clone();
        }
        let answer = self.ask(&question.minion, paths.build);
        *last = Some((question, answer.clone()));
        answer
    }

    fn ask(&self, minion: &Path, build: Build) -> Option<CryptoSupport> {
        let folder = match build {
            Build::Usual => minion.parent()?,
            Build::Bundle => Path::new("/usr/lib/venv-salt-minion"),
        };
        // Salt's own packages keep Python in a folder below their programs. Elsewhere it is beside them.
        let python = ["bin/python3", "python3"]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|path| path.exists())?;
        let output = Command::new(python)
            .args(["-I", "-B", "-c", QUESTION, &serde_json::to_string(&self.0).ok()?])
            .stdin(Stdio::null())
            .output()
            .ok()?;
        serde_json::from_slice(&output.stdout).ok()
    }
}
