//! Which releases of Salt an obstacle stops.
//!
//! A master does not tell a minion why it fails, and an obstacle that follows acceptance shows only to an accepted key.
//! So this is the one thing here that cannot be observed, and is taken from Salt's source.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime};

use saltward_base::{Errands, IoContext, lock};

use crate::bus::Endpoint;
use crate::{MasterConfig, Release};

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

/// A restart shows at once in the master's socket. A master whose bus is on TCP has none.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(3600);

const RETRY_AFTER: Duration = Duration::from_secs(60);

struct Answer {
    release: Option<Release>,
    expires: Instant,
    master_started: Option<SystemTime>,
}

impl Release {
    /// The running master's, or else the installed one. `salt --version` takes a second, so its answer is kept until
    /// the master restarts.
    pub fn of(master: &MasterConfig, bin_dir: Option<&Path>) -> Option<Self> {
        static LAST: Mutex<Option<Answer>> = Mutex::new(None);
        static COMMAND: LazyLock<Errands> = LazyLock::new(|| Errands::new("salt --version", VERSION_TIMEOUT));

        if master.release.is_some() {
            return master.release;
        }
        let mut last = lock(&LAST);
        let master_started = match &master.event_source {
            Endpoint::Unix(socket) => fs::metadata(socket).and_then(|socket| socket.modified()).ok(),
            Endpoint::Tcp(_) => None,
        };
        if let Some(answer) = &*last
            && answer.master_started == master_started
            && Instant::now() < answer.expires
        {
            return answer.release;
        }
        let program = bin_dir.unwrap_or(Path::new("")).join("salt");
        let output = COMMAND.wait(move || {
            let mut command = Command::new(&program);
            command.arg("--version").env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
            command.output().or_cannot("run", &program)
        });
        let release =
            output.ok().and_then(|output| Self::printed_in(&String::from_utf8_lossy(&output.stdout)));
        let expires = Instant::now() + if release.is_some() { MAX_ANSWER_AGE } else { RETRY_AFTER };
        *last = Some(Answer { release, expires, master_started });
        release
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Releases {
    All,
    Before3008,
    Since3008,
    /// Those that keep a session key for each minion in the cache.
    WithSessions,
    /// Those that use an empty session file as it is.
    TrustingSessions,
    /// Those that resolve the path of the accepted key for each request.
    ResolvingAccepted,
    /// Those that resolve all four paths of an id at a sign-in.
    ResolvingAll,
    /// Those that refuse an accepted key that is a link out of its folder.
    RefusingLinksOut,
    /// Those that fail in writing a lost `master.pub` again.
    NeedingPublicKey,
    /// Those that have `key_type`.
    WithKeyTypes,
}

impl Releases {
    pub fn contains(self, release: Release) -> bool {
        let is_since = |series, patch| release.series == series && release.patch >= patch;
        match self {
            Self::All => true,
            Self::Before3008 => release < Release::new(3008, 0),
            Self::Since3008 => release >= Release::new(3008, 0),
            Self::WithSessions => is_since(3006, 12) || release >= Release::new(3007, 4),
            Self::TrustingSessions => Self::WithSessions.contains(release) && release < Release::new(3008, 7),
            Self::ResolvingAccepted => {
                is_since(3006, 13) || (Release::new(3007, 5)..Release::new(3008, 7)).contains(&release)
            }
            Self::ResolvingAll => (Release::new(3008, 0)..Release::new(3008, 7)).contains(&release),
            Self::RefusingLinksOut => is_since(3006, 13) || release >= Release::new(3007, 5),
            Self::NeedingPublicKey => is_since(3006, 9) || is_since(3007, 3),
            Self::WithKeyTypes => release >= Release::new(3008, 7),
        }
    }

    /// Completes "on …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::All => "any Salt",
            Self::Before3008 => "Salt 3006 and 3007",
            Self::Since3008 => "Salt 3008",
            Self::WithSessions => "Salt from 3006.12 and 3007.4",
            Self::TrustingSessions => "Salt from 3006.12 and 3007.4, up to 3008.6",
            Self::ResolvingAccepted => "Salt from 3006.13 and 3007.5, up to 3008.6",
            Self::ResolvingAll => "Salt 3008.0 to 3008.6",
            Self::RefusingLinksOut => "Salt from 3006.13 and 3007.5",
            Self::NeedingPublicKey => "Salt 3006 from 3006.9, and 3007 from 3007.3",
            Self::WithKeyTypes => "Salt from 3008.7",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_began_to_resolve_links_at_a_release_of_its_own() {
        let resolves = |(series, patch)| Releases::ResolvingAccepted.contains(Release::new(series, patch));
        assert_eq!([(3006, 13), (3007, 5), (3008, 0), (3008, 6)].map(resolves), [true; 4]);
        assert_eq!([(3006, 12), (3007, 4), (3008, 7), (3009, 0)].map(resolves), [false; 4]);
    }
}
