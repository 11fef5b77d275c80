//! `saltward ssh`.

use std::collections::BTreeMap;

use clap::Subcommand;
use saltward_base::{Result, cli};
use saltward_proto::ssh::{SshKey, UserName};
use saltward_proto::{MinionId, PoolName};
use serde::Serialize;

use super::args::Cli;
use super::client::Client;
use super::render::Render;
use super::table::{cell, table};
use crate::admin::{ListSshMembers, SshMember};

#[derive(Clone, Debug, Subcommand)]
pub enum SshCommand {
    /// Show who trusts whom
    List(ListSshMembers),
    /// Print a known-hosts file of every machine that has published host keys
    KnownHosts(ListSshMembers),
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

impl Cli {
    pub(super) async fn ssh(&self, server: &Client, command: SshCommand) -> Result<()> {
        match command {
            SshCommand::List(filter) => self.print(&circles(&server.ask(&filter).await?)),
            SshCommand::KnownHosts(filter) => {
                let lines: Vec<_> = server
                    .ask(&filter)
                    .await?
                    .iter()
                    .flat_map(|row| row.member.known_hosts_lines())
                    .collect();
                if self.json { cli::print_json(&lines) } else { lines.iter().for_each(cli::print) }
            }
        }
        Ok(())
    }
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
