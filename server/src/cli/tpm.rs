//! `saltward tpm`.

use std::process::ExitCode;

use clap::Subcommand;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use super::orders::{self, Care};
use super::render::Render;
use super::session::Session;
use super::table::{cell, optional, table};
use crate::api::{ForgetTpm, ListTpms, RegisterTpm, TpmRow};
use crate::views::evidence::relative;

#[derive(Clone, Debug, Subcommand)]
pub enum TpmCommand {
    /// Bind a TPM to an id, so that its keys need no secret and no approval
    Register {
        /// The minion's id, taken literally
        id: MinionId,
        /// What saltward-agent tpm-id prints on the machine
        hash: KeyId,
        /// The pool that its next key joins [default: the one that the id was last in, or default]
        #[arg(long)]
        pool: Option<PoolName>,
        #[command(flatten)]
        care: Care,
    },
    /// List the TPMs that are bound to ids
    List,
    /// End an id's binding, and leave its key
    Forget {
        /// The minion's id, taken literally
        id: MinionId,
        #[command(flatten)]
        care: Care,
    },
}

pub async fn run(session: &Session, command: TpmCommand) -> Result<ExitCode> {
    match command {
        TpmCommand::Register { id, hash, pool, care } => {
            orders::run(session, RegisterTpm { id, tpm: hash, pool }, &care).await
        }
        TpmCommand::List => session.print_reply(ListTpms {}).await.map(|()| ExitCode::SUCCESS),
        TpmCommand::Forget { id, care } => orders::run(session, ForgetTpm { id }, &care).await,
    }
}

impl Render for Vec<TpmRow> {
    fn render(&self) -> String {
        let row = |it: &TpmRow| {
            [cell(&it.id), cell(it.tpm), cell(relative(it.bound_at)), optional(it.pool.as_ref())]
        };
        table(["ID", "TPM", "BOUND", "NEXT POOL"], self.iter().map(row))
    }
}
