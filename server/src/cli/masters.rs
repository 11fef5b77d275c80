//! `saltward master` and `saltward migrate`: several masters on one registry.

use clap::Subcommand;
use saltward_base::{Kind, Result, text};

use super::orders::Care;
use super::render::Render;
use super::session::Session;
use super::table::{cell, optional, table};
use crate::api::MasterRow;
use crate::settings::Database;
use crate::state_dir::StateDir;

#[derive(Clone, Debug, Subcommand)]
pub enum MasterCommand {
    /// Show the master's key, and the minions that do not follow a change of it
    Key,
    /// List the masters that share this registry
    List,
    /// Stop waiting for a master that is gone for good
    Forget {
        /// Its name in the list
        name: String,
        #[command(flatten)]
        care: Care,
    },
}

pub async fn migrate(session: &Session, to: Option<String>) -> Result<()> {
    let usage = |cause: &str| Kind::Usage.because("usage", cause);
    let settings = session.settings()?;
    // Not parsed by clap, whose errors repeat the argument.
    let database = match to.map(|url| url.parse::<Database>()) {
        Some(Ok(database)) if database.has_password() => {
            return Err(usage("any user can read a command's arguments, so the URL must hold no password")
                .next("Put it in PGPASSWORD, or set database in server.toml and leave out --to."));
        }
        Some(parsed) => parsed.map_err(|cause| usage(&cause).next("Correct --to."))?,
        None => settings.database.clone().ok_or_else(|| {
            usage("nothing names a database").next("Give --to URL, or set database in server.toml.")
        })?,
    };
    let state_dir = StateDir::lock(&session.state_dir).await?;
    let copied = tokio::task::spawn_blocking(move || state_dir.migrate(&database, &settings)).await;
    let copied = copied.map_err(|error| Kind::Failed.because("internal", error))??;
    let done = copied.map_or_else(
        || "the registry is there already".into(),
        |rows| format!("copied {}", text::count(rows, "row")),
    );
    session.say(
        "rows",
        copied.unwrap_or(0),
        &format!("{done}; with database set in server.toml, start the server"),
    );
    Ok(())
}

impl Render for Vec<MasterRow> {
    fn render(&self) -> String {
        let row = |master: &MasterRow| {
            let addresses: Vec<_> = master.addresses.iter().map(ToString::to_string).collect();
            let server = match master {
                MasterRow { own: true, .. } => "this one",
                MasterRow { connected: true, .. } => "connected",
                _ => "absent",
            };
            [
                cell(&master.name),
                cell(server),
                optional(master.salt_master.as_ref().map(text::name_of)),
                cell(master.owed),
                cell(master.disagreements),
                cell(addresses.join(",")),
            ]
        };
        table(["MASTER", "SERVER", "SALT", "OWED", "DISAGREES", "ADDRESSES"], self.iter().map(row))
    }
}
