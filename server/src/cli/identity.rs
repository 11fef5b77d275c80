//! `saltward identity`: rotating the deployment's TLS key.
//!
//! The command changes the file, since a sandboxed server can write almost nowhere.

use clap::Subcommand;
use saltward_base::durable::{NewFile, Owner};
use saltward_base::{Kind, Result, text};
use saltward_proto::tls::{Identity, pem_keys};

use super::render::Render;
use super::session::Session;
use crate::api::{GetIdentity, IdentityState, TlsKeyUsers};

/// How many names of one kind are printed. `--json` has them all.
const MOST_NAMES: usize = 10;

#[derive(Clone, Debug, Subcommand)]
pub enum IdentityCommand {
    /// Show the keys' pins, and who still needs an old key
    Show,
    /// Add a new key. The old one goes on working
    Rotate,
    /// Keep only the newest key
    DropOld {
        /// Even if that cuts off agents or tokens
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(session: &Session, command: IdentityCommand) -> Result<()> {
    let state = session.server()?.ask(&GetIdentity {}).await?;
    let pem = || text::read(&state.file).map(Option::unwrap_or_default);
    let new = match (command, &state.reliance) {
        (IdentityCommand::Rotate, None) => {
            Some(format!("{}\n{}", pem()?.trim_end(), Identity::generate_pem()?.expose()))
        }
        (IdentityCommand::DropOld { force: false }, Some(reliance)) if !reliance.is_empty() => {
            return Err(Kind::Refused
                .because(
                    "key-in-use",
                    format_args!("the old key is still needed: {}", clauses(reliance).join("; ")),
                )
                .next("Fix that first, or add --force to cut them off."));
        }
        (IdentityCommand::DropOld { .. }, Some(_)) => pem_keys(&pem()?).last().map(|key| format!("{key}\n")),
        _ => None,
    };
    if let Some(new) = new {
        let file = state.file.canonicalize().unwrap_or_else(|_| state.file.clone());
        NewFile::with_mode(0o600).owned_by(Owner::of(&file)?).write(&file, new)?;
    }
    session.print_reply(GetIdentity {}).await?;
    Ok(())
}

fn clauses(reliance: &TlsKeyUsers) -> Vec<String> {
    let agents: Vec<_> = reliance.agents.iter().map(ToString::to_string).collect();
    let kinds = [
        (&reliance.masters, "master", "to copy the file to"),
        (&agents, "agent", "not heard since the rotation"),
        (&reliance.tokens, "token", "made before it, to replace and revoke"),
    ];
    let clause = |(names, noun, what): (&Vec<String>, _, _)| {
        let more = if names.len() > MOST_NAMES { ", …" } else { "" };
        let first = names[..names.len().min(MOST_NAMES)].join(", ");
        format!("{} {what} ({}{more})", text::count(names.len(), noun), text::printable(&first))
    };
    kinds.into_iter().filter(|(names, ..)| !names.is_empty()).map(clause).collect()
}

impl Render for IdentityState {
    fn render(&self) -> String {
        let mut lines = vec![format!("file  {}", self.file.display())];
        lines.extend(
            self.pins
                .iter()
                .enumerate()
                .map(|(age, pin)| format!("{}   {pin}", if age == 0 { "key" } else { "old" })),
        );
        match &self.reliance {
            Some(reliance) if reliance.is_empty() => lines.push(
                "Only public tokens can still need the old key. To drop it: saltward identity drop-old"
                    .into(),
            ),
            Some(reliance) => {
                lines.push("The old key is still needed:".into());
                lines.extend(clauses(reliance).iter().map(|clause| format!("  {clause}")));
            }
            None => {}
        }
        lines.join("\n")
    }
}
