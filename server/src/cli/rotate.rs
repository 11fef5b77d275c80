//! `saltward rotate`. The server does the work, and this only follows it.

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgGroup;
use saltward_base::span::Span;
use saltward_base::{Result, cli};
use saltward_proto::{IdGlob, MinionId};
use tokio::time::{Instant, sleep};

use super::orders::{self, Care};
use super::session::Session;
use crate::api::{Changes, FollowRotation, Note, RotateKeys, RotationProgress};

/// How many ids are printed that are left alone for the same reason.
const MOST_ALIKE: usize = 50;

const POLL: Duration = Duration::from_millis(500);

/// The least time between two lines of progress, and the most.
const PROGRESS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

#[derive(Clone, Debug, clap::Args)]
#[command(group(ArgGroup::new("which").args(["id", "glob", "older_than"]).required(true).multiple(true)))]
pub struct RotateArgs {
    /// The minion's id, taken literally
    #[arg(conflicts_with = "glob")]
    id: Option<MinionId>,
    /// Every accepted id that matches
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    /// Only keys that were accepted at least this long ago, such as 365d
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Take back the request from those that have yet to rotate
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    care: Care,
}

pub async fn run(session: &Session, args: RotateArgs) -> Result<ExitCode> {
    let RotateArgs { id, glob, older_than, cancel, care } = args;
    let rotate = RotateKeys { id, glob, older_than, cancel };
    let mut report = orders::give(session, rotate.clone(), &care).await?;
    if !cancel && !care.dry_run {
        let mut ended = follow(session, FollowRotation(rotate)).await?;
        let left_alone: HashSet<_> = report.skipped.iter().map(|note| &note.id).collect();
        ended.changed.retain(|note| !left_alone.contains(&note.id));
        report.changed.clear();
        report.absorb(ended);
    }
    if !session.json {
        report.skipped = condensed(report.skipped);
    }
    Ok(orders::report(session, &report, "preview: ", &orders::dry_run_advice(&report, &care)))
}

/// A site may have thousands of minions with no agent.
fn condensed(notes: Vec<Note>) -> Vec<Note> {
    let mut alike: BTreeMap<String, Vec<Note>> = BTreeMap::new();
    notes.into_iter().for_each(|note| alike.entry(note.message.clone()).or_default().push(note));
    let shorten = |(message, mut notes): (String, Vec<Note>)| {
        let more = notes.split_off(notes.len().min(MOST_ALIKE)).len();
        notes.extend(
            (more > 0)
                .then(|| Note { id: None, message: format!("and {more} more, named by --json: {message}") }),
        );
        notes
    };
    alike.into_iter().flat_map(shorten).collect()
}

async fn follow(session: &Session, request: FollowRotation) -> Result<Changes> {
    let (server, mut shown) = (session.server()?, None::<(usize, Instant)>);
    loop {
        let began = Instant::now();
        let (rotated, left) = match server.ask(&request).await {
            Ok(RotationProgress::Ended(report)) => return Ok(report),
            Ok(RotationProgress::UnderWay { rotated, left }) => (rotated, left),
            Err(failure) => {
                return Err(
                    failure.next("The rotation goes on when the server can. To follow it, run this again.")
                );
            }
        };
        if shown.is_none() {
            cli::note("Each agent takes its turn at a heartbeat. That goes on if you interrupt this.");
        }
        if shown.is_none_or(|(before, at)| at.elapsed() >= PROGRESS[usize::from(before == rotated)]) {
            cli::note(format_args!("{rotated} of {} have rotated…", rotated + left));
            shown = Some((rotated, Instant::now()));
        }
        sleep(POLL.max(10 * began.elapsed()).min(PROGRESS[1])).await;
    }
}
