//! Replies as people read them. Colour is always written, and stripped on the way out where unwanted.

use anstyle::{AnsiColor, Style};
use saltward_base::text::{count, name_of, printable};

use super::table::{Cell, cell, optional, styled, table};
use crate::api::{Identity, KeyRow, NewToken, PoolRow, Problem, SignInLink, State, Status, TokenRow};
use crate::model::{Entry, TokenState};
use crate::views::evidence::relative;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();

/// How many problems `status` prints. `--json` has them all.
const MOST_PROBLEMS: usize = 20;

pub trait Render {
    fn render(&self) -> String;
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Alive => GOOD,
        State::Unmanaged => Style::new(),
        State::Silent | State::Pending | State::Held => NOTABLE,
        State::Denied | State::Rejected | State::Declined | State::Banned => BAD,
        State::Retired => DIM,
    }
}

pub fn flags(row: &KeyRow) -> String {
    row.flags.iter().map(name_of).collect::<Vec<_>>().join(",")
}

impl Render for Vec<Problem> {
    fn render(&self) -> String {
        if self.is_empty() { format!("{GOOD}nothing is wrong{GOOD:#}") } else { problem_lines(self) }
    }
}

fn problem_lines(problems: &[Problem]) -> String {
    let line = |Problem { code, message, fix, .. }: &Problem| {
        format!("{BAD}{code}{BAD:#}: {}\n  {}\n", printable(message), printable(fix))
    };
    problems.iter().map(line).collect()
}

fn salt_master(status: &Status) -> String {
    let state = name_of(&status.salt_master);
    match &status.salt_version {
        Some(version) if status.salt_untested => {
            format!(
                "{state}, {}, which is newer than any Salt that this saltward was tested with",
                printable(version)
            )
        }
        Some(version) => format!("{state}, {}", printable(version)),
        None => state,
    }
}

impl Render for Status {
    fn render(&self) -> String {
        let servers: Vec<_> = self.servers.iter().map(ToString::to_string).collect();
        let counts = self.counts.iter().filter(|(_, count)| **count > 0);
        let counts: Vec<_> = counts.map(|(state, count)| format!("{count} {}", name_of(state))).collect();
        let owed = |count: usize, line: String| if count > 0 { line } else { String::new() };
        let (tokens, keys) = (self.consul_tokens_owed, self.key_rotations_owed);
        let consul = owed(tokens, format!("Consul        {} to delete\n", count(tokens, "token")));
        let rotations = owed(keys, format!("key rotation  owed by {}\n", count(keys, "machine")));
        let vanished = self.problems.iter().filter(|problem| problem.code == "keys-vanished");
        let vanished: usize = vanished.map(|problem| problem.ids.len()).sum();
        let mode = if self.dry_run { ", dry run" } else { "" };
        let mut out = format!(
            "saltward      {} at {}{mode}\nSalt master   {}\nkeys          {}\nAES rotation  {}\n{rotations}{consul}\n",
            self.version,
            servers.join(", "),
            salt_master(self),
            match counts.join(", ") {
                _ if self.counts.is_empty() => "not known".into(),
                counts if counts.is_empty() => "none".into(),
                counts if vanished > 0 => format!("{counts}; the master lacks {vanished} of them"),
                counts => counts,
            },
            if self.aes_rotation_owed { "owed" } else { "none owed" },
        );
        let pending = self.counts.get(&State::Pending).copied().unwrap_or_default();
        if pending > 0 {
            let keys = count(pending, "key");
            out += &format!(
                "{NOTABLE}pending{NOTABLE:#}: {keys} to approve or decline\n  saltward list --state pending\n"
            );
        }
        match self.problems.split_at_checked(MOST_PROBLEMS) {
            _ if pending > 0 && self.problems.is_empty() => {}
            Some((first, rest)) if !rest.is_empty() => {
                out += &format!("{}and {} more: see --json", problem_lines(first), rest.len())
            }
            _ => out += &self.problems.render(),
        }
        out
    }
}

impl Render for Entry {
    fn render(&self) -> String {
        log_line(self, &self.id.as_ref().map(|id| format!("{BOLD}{id}{BOLD:#} ")).unwrap_or_default())
    }
}

pub fn log_line(entry: &Entry, id: &str) -> String {
    let key = entry.fingerprint.as_ref().map(|key| format!("{} ", key.short())).unwrap_or_default();
    let (event, message, actor) = (name_of(&entry.event), printable(&entry.message), printable(&entry.actor));
    let reason = entry.reason.as_ref().map(|reason| format!(": {}", printable(reason))).unwrap_or_default();
    format!(
        "{DIM}{}{DIM:#}  {event:<13} {id}{DIM}{key}{DIM:#}{message} {DIM}({actor}{reason}){DIM:#}",
        entry.time
    )
}

impl Render for NewToken {
    fn render(&self) -> String {
        self.script.as_ref().unwrap_or(&self.token).expose().to_owned()
    }
}

impl Render for SignInLink {
    fn render(&self) -> String {
        self.url.expose().to_owned()
    }
}

impl Render for Identity {
    fn render(&self) -> String {
        let reach =
            self.glob.as_ref().map_or_else(|| "every id".into(), |glob| format!("ids that match {glob}"));
        let expiry =
            self.expires.map_or_else(|| "never expires".into(), |end| format!("expires {}", relative(end)));
        let source = self
            .token_id
            .as_ref()
            .map_or_else(|| "on the master".into(), |id| format!("by credential {id}, which {expiry}"));
        printable(&format!("{}: {} for {reach}, {source}", self.name, name_of(&self.role))).into_owned()
    }
}

fn token_table<'a>(tokens: impl IntoIterator<Item = &'a TokenRow>) -> String {
    let row = |token: &TokenRow| -> [Cell; 8] {
        [
            cell(&token.token_id),
            cell(name_of(&token.kind)),
            token.id.as_ref().map_or_else(|| optional(token.glob.as_ref()), cell),
            cell(&token.pool),
            token
                .max_uses
                .map_or_else(|| cell(token.uses), |most| cell(format_args!("{}/{most}", token.uses))),
            cell(token.expires.map_or_else(|| "never".into(), relative)),
            styled(name_of(&token.state), if token.state == TokenState::Valid { GOOD } else { DIM }),
            optional(
                token
                    .operator
                    .as_ref()
                    .zip(token.role)
                    .map(|(name, role)| format!("{name}:{}", name_of(&role))),
            ),
        ]
    };
    table(
        ["TOKEN", "KIND", "FOR", "POOL", "USES", "EXPIRES", "STATE", "OPERATOR"],
        tokens.into_iter().map(row),
    )
}

impl Render for Vec<TokenRow> {
    fn render(&self) -> String {
        token_table(self)
    }
}

impl Render for TokenRow {
    fn render(&self) -> String {
        token_table([self])
    }
}

impl Render for Vec<PoolRow> {
    fn render(&self) -> String {
        let row = |pool: &PoolRow| {
            let brake = if pool.braked { styled("on", BAD) } else { cell("") };
            [
                cell(&pool.pool),
                cell(pool.members),
                cell(pool.alive),
                cell(pool.replace_after),
                cell(pool.retire_after),
                brake,
                cell(pool.rotate_after),
                cell(if pool.retire_when_gone { "retire" } else { "" }),
            ]
        };
        table(
            [
                "POOL",
                "MEMBERS",
                "ALIVE",
                "REPLACE AFTER",
                "RETIRE AFTER",
                "BRAKE",
                "ROTATE AFTER",
                "WHEN GONE",
            ],
            self.iter().map(row),
        )
    }
}
