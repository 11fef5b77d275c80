//! Asking Salt for an AES rotation, and making sure that it happened.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Errands, Kind, Result};
use saltward_proto::pace::Backoff;
use saltward_salt::{Dropfile, MasterConfig};
use tokio::time::{Instant, sleep};

use crate::commands::upkeep;
use crate::daemon::parts::master::FILE_PATIENCE;
use crate::daemon::server::Server;
use crate::model::MasterState;
use crate::registry::Context;

const POLL: Duration = Duration::from_millis(250);

/// How long a running master may take beyond two of its loops, and how long its event may trail the file.
const SLACK: Duration = Duration::from_secs(20);

/// The pauses after a request that failed. They are long: if Salt rotated after all, each try has the whole
/// fleet sign in again.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const BACKOFF: Backoff = Backoff::between(FIRST_PAUSE, Duration::from_secs(3 * 3600));

/// How often such a pause looks for a reason to end.
const PAUSED_POLL: Duration = Duration::from_secs(5);

pub async fn rotate_when_due(server: Arc<Server>) {
    let mut backoff = BACKOFF;
    loop {
        sleep(POLL).await;
        // A master that is being asked may have another id than it had.
        if server.master.current_answers().is_none() && server.master_state() == MasterState::Starting {
            continue;
        }
        let shared = server.clone();
        let more_will_go = move || shared.progress.has_jobs() || shared.invitations.is_under_way();
        let due = move |cx: &Context| upkeep::aes_rotation_due(cx, more_will_go());
        let Ok(Some(covered)) = server.writer.look(due).await else { continue };
        let result = rotate(&server, covered).await;
        if server.troubles.report("aes-rotation-stuck", result).is_none() {
            let (until, master) = (Instant::now() + backoff.next_pause(), server.master.connection());
            // A master that has restarted may be fixed, and a new ban must not wait for hours.
            sleep(FIRST_PAUSE).await;
            while Instant::now() < until && server.master.connection() == master {
                let urgent = server.writer.look(|cx| Ok(cx.aes_rotations()?.urgent)).await.ok();
                if urgent > Some(covered) {
                    break;
                }
                sleep(PAUSED_POLL).await;
            }
        } else {
            backoff.reset();
        }
    }
}

async fn rotate(server: &Arc<Server>, mut covered: u64) -> Result<()> {
    let is_waiting = || server.master.with_dropfile(|dropfile| Ok(dropfile.is_waiting()));
    let (rotations, connection) = (server.master.aes_rotations(), server.master.connection());
    // A request that is there already, from salt-key or from before a crash, serves as well.
    let mut own = Withdrawal(None);
    if !is_waiting().await? {
        let id = server.master.id()?;
        server.master.with_dropfile(move |dropfile| dropfile.place(&id)).await?;
        own.0 = Some(server.master.config.clone());
        tracing::info!("asked Salt to rotate its AES key");
    }

    let file = Dropfile::of(&server.master.config).path().display().to_string();
    let stuck = |cause: &str| Kind::Failed.because("aes-rotation-stuck", format_args!("Salt {cause} {file}"));
    let mut waited = Duration::ZERO;
    loop {
        let owed = server.writer.look(|cx| upkeep::aes_rotation_due(cx, false)).await?;
        if !is_waiting().await? {
            break;
        }
        covered = owed.unwrap_or(covered);
        if waited > 2 * server.master.config.loop_interval + SLACK {
            server.master.with_dropfile(|dropfile| dropfile.withdraw()).await?;
            let next = "It is removed, and saltward will ask again. If this recurs, set id in the master's config and restart both.";
            return Err(stuck("did not take").next(next));
        }
        sleep(POLL).await;
        waited += if server.master_state() == MasterState::Up { POLL } else { Duration::ZERO };
    }
    own.0 = None;

    // Without an unbroken connection the event may have been missed, and the file's going has to do.
    let is_unconfirmed = || {
        connection.is_some()
            && server.master.connection() == connection
            && server.master.aes_rotations() == rotations
    };
    let deadline = Instant::now() + SLACK;
    while is_unconfirmed() {
        if Instant::now() > deadline {
            return Err(stuck("announced no rotation after the removal of").next("saltward will ask again."));
        }
        sleep(POLL).await;
    }
    server.writer.transact(move |tx| upkeep::note_aes_rotation(tx, covered)).await
}

/// Takes back a request that is given up, as when the server stops: if it is wrong, it blocks all others.
struct Withdrawal(Option<Arc<MasterConfig>>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        let Some(salt) = self.0.take() else { return };
        let folder = Errands::new("Salt's cache folder", FILE_PATIENCE);
        if let Err(failure) =
            tokio::task::block_in_place(|| folder.wait(move || Dropfile::of(&salt).withdraw()))
        {
            tracing::error!("{failure}");
        }
    }
}
