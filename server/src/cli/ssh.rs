//! `saltward ssh`.

use std::collections::BTreeMap;

use clap::Subcommand;
use saltward_base::{Result, cli};
use saltward_proto::ssh::{SshKey, UserName};
use saltward_proto::{MinionId, PoolName};
use serde::Serialize;

use super::render::Render;
use super::session::Session;
use super::table::{cell, table};
use crate::api::{ListSshMembers, SshMember};

#[derive(Clone, Debug, Subcommand)]
pub enum SshCommand {
    /// Show who trusts whom
    List(Filter),
    /// Print a known-hosts file of every machine that has published host keys
    KnownHosts(Filter),
}

#[derive(Clone, Debug, clap::Args)]
pub struct Filter {
    /// Only this pool
    #[arg(long)]
    pool: Option<PoolName>,
}

/// Machines that can all log in to each other as one user.
#[derive(Serialize)]
struct Circle {
    pool: PoolName,
    user: UserName,
    members: Vec<CircleMember>,
}

#[derive(Serialize)]
struct CircleMember {
    id: MinionId,
    fingerprint: String,
    host_names: Vec<String>,
    host_keys: Vec<String>,
}

pub async fn run(session: &Session, command: SshCommand) -> Result<()> {
    let (SshCommand::List(filter) | SshCommand::KnownHosts(filter)) = &command;
    let rows = session.server()?.ask(&ListSshMembers { pool: filter.pool.clone() }).await?;
    match command {
        SshCommand::List(_) => session.print(&circles(&rows)),
        SshCommand::KnownHosts(_) => {
            let lines: Vec<_> = rows.iter().flat_map(|row| row.member.known_hosts_lines()).collect();
            if session.json { cli::print_json(&lines) } else { lines.iter().for_each(cli::print) }
        }
    }
    Ok(())
}

fn circles(rows: &[SshMember]) -> Vec<Circle> {
    let mut circles: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for SshMember { pool, member, .. } in rows.iter().filter(|row| row.shared) {
        for (user, key) in &member.keys.users {
            circles.entry((pool.clone(), user.clone())).or_default().push(CircleMember {
                id: member.id.clone(),
                fingerprint: key.fingerprint(),
                host_names: member.names.iter().map(ToString::to_string).collect(),
                host_keys: member.keys.host.iter().map(SshKey::fingerprint).collect(),
            });
        }
    }
    circles.into_iter().map(|((pool, user), members)| Circle { pool, user, members }).collect()
}

impl Render for Vec<Circle> {
    fn render(&self) -> String {
        let circle = |Circle { pool, user, members }: &Circle| {
            let row = |member: &CircleMember| {
                [
                    cell(&member.id),
                    cell(&member.fingerprint),
                    cell(member.host_names.join(",")),
                    cell(member.host_keys.len()),
                ]
            };
            let rows = table(["ID", "USER KEY", "KNOWN AS", "HOST KEYS"], members.iter().map(row));
            format!("In pool {pool}, each of these can log in to every other as {user}:\n{rows}\n")
        };
        if self.is_empty() {
            "no pool shares a user's SSH keys".into()
        } else {
            self.iter().map(circle).collect()
        }
    }
}
