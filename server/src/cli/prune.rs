//! `saltward prune`.

use std::process::ExitCode;

use saltward_base::Result;
use saltward_base::span::Span;
use saltward_base::text::count;
use saltward_proto::{IdGlob, PoolName};
use saltward_salt::Folder;

use super::orders::{self, Care};
use super::parsers::one_of;
use super::session::Session;
use crate::api::{Instruction, Prune};

#[derive(Clone, Debug, clap::Args)]
#[command(mut_arg("yes", |yes| yes.help("Retire them. Without it, they are only pinged and listed")))]
pub struct PruneArgs {
    /// Keys with no sign of life for this long, such as 30d
    #[arg(long, value_name = "TIME")]
    unseen_for: Span,
    /// Count the time since a key's last trace in Salt too, from before saltward watched
    #[arg(long)]
    history: bool,
    /// Keys in this state, instead of accepted ones; can be repeated
    #[arg(long, conflicts_with = "pool", value_parser = one_of(&[Folder::Pending, Folder::Denied, Folder::Rejected]))]
    state: Vec<Folder>,
    /// Only ids that match
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    /// Leave ids that match; can be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<IdGlob>,
    /// Only this pool
    #[arg(long)]
    pool: Option<PoolName>,
    #[command(flatten)]
    care: Care,
}

pub async fn run(session: &Session, args: PruneArgs) -> Result<ExitCode> {
    let PruneArgs { unseen_for, history, state, glob, exclude, pool, care } = args;
    let prune = Prune { unseen_for, glob, exclude, pool, history, folders: state };
    let changes =
        session.server()?.ask_with_progress(&Instruction { request: prune, manner: care.manner() }).await?;
    let how = if care.dry_run { "use --yes instead of --dry-run" } else { "add --yes" };
    let advice = format!("To retire {}, {how}.", count(changes.changed.len(), "key"));
    Ok(orders::report(session, &changes, "would be pruned: ", &advice))
}
