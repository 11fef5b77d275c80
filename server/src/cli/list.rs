//! `saltward list`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anstyle::Style;
use clap::ArgGroup;
use saltward_base::span::Span;
use saltward_base::text::name_of;
use saltward_base::{Result, cli};
use saltward_proto::{IdGlob, PoolName};
use saltward_salt::Fingerprint;

use super::parsers::one_of;
use super::render::{NOTABLE, flags, style_of};
use super::session::Session;
use super::table::{Cell, cell, optional, styled, table};
use crate::api::{KeyRow, List, ReadHistory, State};
use crate::views::evidence::{self, relative};

#[derive(Clone, Debug, clap::Args)]
#[command(group(ArgGroup::new("seen").args(["unseen_for", "seen_within"]).multiple(true)))]
pub struct ListArgs {
    /// Also show each key's age, how its machine got in, and what is known of that
    #[arg(long, conflicts_with = "ids")]
    wide: bool,
    /// Print only the ids, one a line
    #[arg(long)]
    ids: bool,
    /// Only ids that match
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    /// Only this pool
    #[arg(long)]
    pool: Option<PoolName>,
    /// Only this state; can be repeated
    #[arg(long, value_parser = one_of(&State::ALL))]
    state: Vec<State>,
    /// Only keys with no sign of life for this long, such as 30d. Without --state, only accepted ones
    #[arg(long, value_name = "TIME")]
    unseen_for: Option<Span>,
    /// Only keys with a sign of life within this time
    #[arg(long, value_name = "TIME")]
    seen_within: Option<Span>,
    /// For those two, count a key's last trace in Salt too, from before saltward watched
    #[arg(long, requires = "seen")]
    history: bool,
    /// Only keys that were accepted, or else first asked, at least this long ago
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Only machines that have or had this address, retired ones too
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

pub async fn run(session: &Session, args: ListArgs) -> Result<()> {
    let ListArgs { wide, ids, glob, pool, state, unseen_for, seen_within, history, older_than, address } =
        args;
    let filter = List { glob, pool, state, unseen_for, seen_within, history, older_than, address };
    let server = session.server()?;
    if history {
        server.ask(&ReadHistory {}).await?.into_iter().for_each(cli::warn);
    }
    if session.json && !ids {
        return server.print_raw(&filter).await;
    }
    let rows = server.ask(&filter).await?;
    if rows.is_empty() && unseen_for.is_some() && !history && !ids {
        cli::note("This counts only the time that saltward has watched. --history adds Salt's own traces.");
    }
    let each_id = || rows.iter().map(|row| &row.id).collect::<BTreeSet<_>>();
    match (ids, wide) {
        (true, _) if session.json => cli::print_json(&each_id()),
        (true, _) => each_id().into_iter().for_each(cli::print),
        (_, true) => cli::print(wide_table(&rows).trim_end()),
        _ => cli::print(
            table(["ID", "STATE", "POOL", "LAST SEEN", "FINGERPRINT", "FLAGS"], rows.iter().map(cells))
                .trim_end(),
        ),
    }
    Ok(())
}

fn cells(row: &KeyRow) -> [Cell; 6] {
    let in_salt = row.last_seen_in_salt.filter(|_| row.last_seen.is_none());
    [
        cell(&row.id),
        styled(name_of(&row.state), style_of(row.state)),
        optional(row.pool.as_ref()),
        optional(row.last_seen.map(relative).or(in_salt.map(|time| format!("{} in Salt", relative(time))))),
        optional(row.fingerprint.as_ref().map(Fingerprint::short)),
        styled(flags(row), if row.flags.is_empty() { Style::new() } else { NOTABLE }),
    ]
}

fn wide_table(rows: &[KeyRow]) -> String {
    let cells = |row: &KeyRow| {
        let ([id, state, pool, seen, fingerprint, flags], machine) = (cells(row), &row.machine);
        let [os, host, version] =
            [&machine.os, &machine.host_name, &machine.salt_version].map(|it| optional(it.as_ref()));
        let (since, addresses) =
            (row.accepted_at.or(row.asked_at).map(relative), evidence::addresses(&machine.addresses));
        let joined = optional(row.joined.as_ref().and_then(|it| it.by).map(|way| name_of(&way)));
        let platform = row.platform.as_ref().map(|it| {
            let state = if it.missing { "missing".into() } else { name_of(&it.state) };
            format!("{}:{state}{}", it.inventory, if it.stale { ",stale" } else { "" })
        });
        [
            id,
            state,
            pool,
            seen,
            fingerprint,
            flags,
            optional(since),
            os,
            host,
            version,
            optional(addresses),
            joined,
            optional(platform),
        ]
    };
    let headings = [
        "ID",
        "STATE",
        "POOL",
        "LAST SEEN",
        "FINGERPRINT",
        "FLAGS",
        "KEY FROM",
        "OS",
        "HOST",
        "SALT",
        "ADDRESSES",
        "JOINED BY",
        "PLATFORM",
    ];
    table(headings, rows.iter().map(cells))
}
