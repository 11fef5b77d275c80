//! Asking the installed Salt what it makes of some of the minion's options, since that differs between releases.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use saltward_base::lock;
use saltward_salt::{Build, BuildPaths, MinionConfig, PathSource};
use serde::Deserialize;
use tokio::process::Command;

use crate::child;

const TIMEOUT: Duration = Duration::from_secs(20);

/// How long after Salt gave no answer it is asked again. The machine may only have been busy booting.
const RETRY: Duration = Duration::from_secs(300);

/// It gives Salt's config loader these options and no others, so no file is read or written, and nothing is looked up.
const CRYPTO_SCRIPT: &str = "
import json, sys
import salt.config, salt.exceptions
refusal = None
try:
    salt.config.apply_minion_config(dict(json.loads(sys.argv[1]), id='saltward'))
except salt.exceptions.SaltConfigurationError as error:
    refusal = str(error)
print(json.dumps({'follows_key_type': 'key_type' in salt.config.DEFAULT_MINION_OPTS, 'refusal': refusal}))";

/// Salt's loader takes any `master_type`, and the minion exits where it chooses its master. This runs that step
/// with no `master`, so with a type that Salt knows it fails before it could connect to anything.
const MASTER_TYPE_SCRIPT: &str = "
import inspect, sys, types
import salt.minion
minion = types.SimpleNamespace(_discover_masters=lambda: None)
try:
    step = salt.minion.MinionBase.eval_master(minion, {'master_type': sys.argv[1], '__role': 'minion'})
    step.send(None) if inspect.iscoroutine(step) else step.result()
except SystemExit:
    print('false')
except KeyError:
    print('true')";

/// For each script. Asking starts Python, and the running agent wants the answer at each heartbeat.
static LAST_ANSWERS: Mutex<BTreeMap<&str, (Question, Answer)>> = Mutex::new(BTreeMap::new());

#[derive(PartialEq, Eq)]
struct Question {
    argument: String,
    minion: PathBuf,
    /// An upgrade of Salt replaces the minion's program.
    installed_at: i64,
}

enum Answer {
    Printed(String),
    Failed { retry_at: Instant },
}

/// What the installed Salt says of the options for the kind of key and the algorithms.
#[derive(Deserialize)]
pub struct CryptoSupport {
    pub follows_key_type: bool,
    /// In Salt's own words, why the minion would not start.
    pub refusal: Option<String>,
}

/// `None` if no such option is set, or if Salt is not found or does not answer.
pub fn crypto_support(salt: &MinionConfig) -> Option<CryptoSupport> {
    let options = &salt.sign_in.crypto;
    if options.is_empty() {
        return None;
    }
    let printed = ask(&salt.build, CRYPTO_SCRIPT, serde_json::to_string(options).ok()?)?;
    serde_json::from_str(&printed).ok()
}

/// `None` if Salt is not found or does not answer.
pub fn knows_master_type(salt: &MinionConfig, name: &str) -> Option<bool> {
    ask(&salt.build, MASTER_TYPE_SCRIPT, name.to_owned())?.trim().parse().ok()
}

/// What `script` prints in Salt's own Python.
fn ask(paths: &BuildPaths, script: &'static str, argument: String) -> Option<String> {
    let PathSource::Read(program) = &paths.source else { return None };
    let minion = program.canonicalize().ok()?;
    let installed_at = minion.metadata().ok()?.ctime();
    let question = Question { argument, minion, installed_at };
    let mut last_answers = lock(&LAST_ANSWERS);
    match last_answers.get(script).filter(|(asked, _)| *asked == question) {
        Some((_, Answer::Printed(printed))) => return Some(printed.clone()),
        Some((_, Answer::Failed { retry_at })) if Instant::now() < *retry_at => return None,
        _ => {}
    }
    let mut python = Command::new(python_of(&question.minion, paths.build)?);
    python.args(["-I", "-B", "-c", script, &question.argument]);
    let finished = child::block_on(async || Ok(child::run(&mut python, TIMEOUT).await)).ok()?;
    let printed = finished.and_then(child::Finished::output).ok();
    let answer = match &printed {
        Some(printed) => Answer::Printed(printed.clone()),
        None => Answer::Failed { retry_at: Instant::now() + RETRY },
    };
    last_answers.insert(script, (question, answer));
    printed
}

fn python_of(minion: &Path, build: Build) -> Option<PathBuf> {
    let folder = match build {
        Build::Usual => minion.parent()?,
        Build::Bundle => Path::new("/usr/lib/venv-salt-minion"),
    };
    // Salt's own packages keep Python in a folder below their programs. Elsewhere it is beside them.
    ["bin/python3", "python3"].map(|name| folder.join(name)).into_iter().find(|path| path.exists())
}
