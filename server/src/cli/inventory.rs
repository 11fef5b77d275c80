//! `saltward inventory`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use saltward_base::Result;
use saltward_proto::inventory::{InventoryName, Report, Reported};

use super::orders::{self, Care};
use super::render::{BAD, Render};
use super::session::Session;
use super::table::{cell, optional, styled, table};
use crate::api::{ForgetInventory, InventoryRow, ListInventories, ReportInventory};
use crate::views::evidence::relative;

#[derive(Clone, Debug, Subcommand)]
pub enum InventoryCommand {
    /// Say which of a platform's machines are running, stopped or gone
    Report {
        /// The inventory's name
        name: InventoryName,
        /// The report, or - for stdin
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// List inventories, with how many keys each speaks of
    List,
    /// Forget an inventory, and all that it has said
    Forget {
        /// Its name in the list
        name: InventoryName,
        #[command(flatten)]
        care: Care,
    },
}

pub async fn run(session: &Session, command: InventoryCommand) -> Result<ExitCode> {
    match command {
        InventoryCommand::Report { name, file } => {
            session.print_reply(ReportInventory(Report::from_named_file(name, &file)?)).await?
        }
        InventoryCommand::List => session.print_reply(ListInventories {}).await?,
        InventoryCommand::Forget { name, care } => {
            return orders::run(session, ForgetInventory { name }, &care).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Render for Reported {
    fn render(&self) -> String {
        self.to_string()
    }
}

impl Render for Vec<InventoryRow> {
    fn render(&self) -> String {
        let row = |it: &InventoryRow| {
            let fault = it.fault.as_deref().or(it.stale.then_some("stale"));
            [
                cell(&it.name),
                optional(it.scope.as_ref()),
                optional(it.glob.as_ref()),
                optional(it.pool.as_ref()),
                optional(it.reported.map(relative)),
                cell(it.keys.running),
                cell(it.keys.stopped),
                cell(it.keys.missing),
                cell(it.keys.gone),
                fault.map_or_else(|| cell(""), |fault| styled(fault, BAD)),
            ]
        };
        let headings = [
            "INVENTORY",
            "SCOPE",
            "FOR",
            "POOL",
            "REPORTED",
            "RUNNING",
            "STOPPED",
            "MISSING",
            "GONE",
            "FAULT",
        ];
        table(headings, self.iter().map(row))
    }
}
