//! The one error that reaches people: a stable code, the cause, and what to do next.

use std::path::Path;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What a script needs to know about a failure. Each kind is an exit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Usage,
    Unreachable,
    Held,
    Refused,
    Config,
    #[default]
    #[serde(other)]
    Failed,
}

impl Kind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Unreachable => 69,
            Self::Held => 75,
            Self::Refused => 77,
            Self::Config => 78,
        }
    }

    pub fn because(self, code: &str, message: impl fmt::Display) -> Failure {
        Failure { kind: self, code: code.to_owned(), message: message.to_string(), next: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    #[serde(default)]
    pub kind: Kind,
    pub code: String,
    pub message: String,
    #[serde(default)]
    pub next: Option<String>,
}

impl Failure {
    /// Adds what to do about it.
    #[must_use]
    pub fn next(mut self, step: impl fmt::Display) -> Self {
        self.next = Some(step.to_string());
        self
    }

    /// The same cause, with another exit code.
    #[must_use]
    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }

    /// A file operation that failed. `action` completes "cannot …".
    pub fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let (code, next) = match error.kind() {
            StorageFull | QuotaExceeded => ("disk-full", "Free some space there, and try again."),
            ReadOnlyFilesystem => ("read-only", "Make that file system writable, and try again."),
            PermissionDenied => ("permission", "Check its owner and mode, or run as a user who has access."),
            _ => ("io", "Check that path, and try again."),
        };
        let path = text::printable(&path.to_string_lossy()).into_owned();
        Kind::Failed.because(code, format_args!("cannot {action} {path}: {error}")).next(next)
    }

    /// The innermost cause of `error`. Network libraries put the useful message there.
    pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
        while let Some(source) = error.source() {
            error = source;
        }
        error.to_string()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&self.message))?;
        self.next.iter().try_for_each(|next| write!(f, ". {}", text::printable(next)))
    }
}

impl std::error::Error for Failure {}

/// Names the operation and the path in an I/O error.
pub trait IoContext<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T>;

    /// The same, except that a missing file is `None`.
    fn if_present(self, action: &str, path: &Path) -> Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| Failure::io(action, path, &error))
    }

    fn if_present(self, action: &str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.or_cannot(action, path).map(Some),
        }
    }
}
