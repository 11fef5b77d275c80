//! Asking Salt for an AES rotation, and making sure that it happened.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_salt::Dropfile;
use tokio::time::sleep;

use super::server::Server;
use crate::model::MasterState;

const POLL: Duration = Duration::from_millis(250);

/// How long a running master may take beyond two of its loops, and how long its event may trail the file.
const SLACK: Duration = Duration::from_secs(20);

/// The pause after a request that failed.
const RETRY: Duration = Duration::from_secs(60);

pub async fn rotate_when_due(server: Arc<Server>) {
    // Finding it out takes seconds, so it is kept for as long as it works.
    let mut master_id = None;
    loop {
        sleep(POLL).await;
        let Ok(Some(covered)) = server.guardian(|guardian| guardian.rotation_due()).await else { continue };
        if server.report("aes-rotation-stuck", rotate(&server, covered, &mut master_id).await).is_none() {
            master_id = None;
            sleep(RETRY).await;
        }
    }
}

async fn rotate(server: &Arc<Server>, mut covered: u64, master_id: &mut Option<String>) -> Result<()> {
    let dropfile = Dropfile::of(&server.salt);
    if master_id.is_none() && !dropfile.is_waiting() {
        *master_id = Some(server.salt_commands().master_id().await?);
    }
    let (rotations, connection) = (server.master.rotations(), server.master.connection());
    // A request that is there already, from salt-key or from before a crash, serves as well.
    let mut own = Withdrawal(None);
    if let Some(id) = master_id.as_ref().filter(|_| !dropfile.is_waiting()) {
        dropfile.place(id)?;
        own.0 = Some(&dropfile);
        tracing::info!("asked Salt to rotate its AES key");
    }

    let stuck = |cause: &str| {
        Kind::Failed.because("aes-rotation-stuck", format_args!("Salt {cause} {}", dropfile.path().display()))
    };
    let mut waited = Duration::ZERO;
    loop {
        let owed = server.guardian(|guardian| guardian.rotation_due()).await?;
        if !dropfile.is_waiting() {
            break;
        }
        covered = owed.unwrap_or(covered);
        if waited > 2 * server.salt.loop_interval + SLACK {
            dropfile.withdraw()?;
            let next = "It is removed, and saltward will ask again. If this recurs, set id in the master's config and restart both.";
            return Err(stuck("did not take").next(next));
        }
        sleep(POLL).await;
        waited += if server.master.state(server.settings().master_grace.0) == MasterState::Up {
            POLL
        } else {
            Duration::ZERO
        };
    }
    own.0 = None;

    // Without an unbroken connection the event may have been missed, and the file's going has to do.
    let is_unconfirmed = || {
        connection.is_some()
            && server.master.connection() == connection
            && server.master.rotations() == rotations
    };
    let deadline = tokio::time::Instant::now() + SLACK;
    while is_unconfirmed() {
        if tokio::time::Instant::now() > deadline {
            return Err(stuck("announced no rotation after the removal of").next("saltward will ask again."));
        }
        sleep(POLL).await;
    }
    server.guardian(move |guardian| guardian.rotation_done(covered)).await
}

/// Takes back a request that is given up, as when the server stops: if it is wrong, it blocks all others.
struct Withdrawal<'a>(Option<&'a Dropfile<'a>>);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if let Some(Err(failure)) = self.0.map(Dropfile::withdraw) {
            tracing::error!("{failure}");
        }
    }
}
