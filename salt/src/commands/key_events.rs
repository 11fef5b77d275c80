//! Seeing how this Salt's own `salt-key` announces an acceptance.
//!
//! Both its word and its framing have changed within a series, and distributions backport such changes. So
//! `salt-key` is run on a key store of its own, with saltward in the place of the master's bus.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::unistd::Uid;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::process::Command;
use tokio::time::timeout;

use super::{COMMAND_TIMEOUT, Commands, last_line, output_of};
use crate::bus::{Decoder, Framing};
use crate::{Folder, user_name};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Any public key will do.
const ANY_KEY: &str = include_str!("any_key.pub");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyEventStyle {
    pub framing: Framing,
    /// The `act` of an acceptance, which reactors match on.
    pub accept: String,
}

/// For a Salt whose `salt-key` cannot be run. A master that wants a length ignores a bare frame in silence, so that
/// is the harmless one to try first.
impl Default for KeyEventStyle {
    fn default() -> Self {
        Self { framing: Framing::Bare, accept: "accept".into() }
    }
}

impl Commands<'_> {
    pub async fn key_event_style(&self) -> io::Result<KeyEventStyle> {
        let root = tempfile::Builder::new().prefix("saltward-").tempdir()?;
        let bus = lay_out_master(root.path())?;
        let mut command = Command::new(self.bin_dir.join("salt-key"));
        command.arg("--config-dir").arg(root.path()).args(["--yes", "--accept-all"]);
        let output = timeout(COMMAND_TIMEOUT, output_of(&mut command)).await??;
        if !output.status.success() {
            return Err(io::Error::other(last_line(&output)));
        }
        // What it has sent waits in the socket.
        timeout(READ_TIMEOUT, first_key_event(&bus))
            .await
            .map_err(|_| io::Error::other("it fired no event"))?
    }
}

/// A master's folders with one pending key. Returns the socket to which its events go.
fn lay_out_master(root: &Path) -> io::Result<UnixListener> {
    let config = json!({
        "root_dir": root,
        "pki_dir": "/pki",
        "sock_dir": "/bus",
        "id": "rehearsal",
        "user": user_name(Uid::effective().as_raw()),
        "enable_fqdns_grains": false,
    });
    fs::write(root.join("master"), config.to_string())?;
    let folder = |folder: Folder| root.join("pki").join(folder.name());
    Folder::ALL.into_iter().try_for_each(|each| fs::create_dir_all(folder(each)))?;
    fs::write(folder(Folder::Pending).join("minion"), ANY_KEY)?;
    fs::create_dir(root.join("bus"))?;
    UnixListener::bind(root.join("bus/master_event_pull.ipc"))
}

async fn first_key_event(bus: &UnixListener) -> io::Result<KeyEventStyle> {
    loop {
        let mut bytes = Vec::new();
        bus.accept().await?.0.read_to_end(&mut bytes).await?;
        let mut decoder = Decoder::default();
        decoder.push(&bytes);
        while let Some(event) = decoder.next_event()? {
            if let ("salt/key", Some(act)) = (event.tag.as_str(), event.field("act")) {
                return Ok(KeyEventStyle { framing: Framing::of(&bytes), accept: act.to_owned() });
            }
        }
    }
}
