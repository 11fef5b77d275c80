//! `saltward consul`: works from the settings and the environment, with or without Salt and a server.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use saltward_base::text::{count, name_of};
use saltward_base::{Failure, Result, cli};
use saltward_consul::{Accessor, Finding, Mode, Outcome, Report, Totals, Verdict};

use super::render::Render;
use super::session::Session;
use super::table::{cell, optional, styled, table};
use crate::api::ListClaimedTokens;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum ConsulCommand {
    /// Delete the login tokens of pods that no longer exist; needs no server
    Sweep {
        /// Look twice, then delete. Without this it is a dry run
        #[arg(long)]
        yes: bool,
        /// Delete only this many, oldest first
        #[arg(long, value_name = "N", requires = "yes")]
        limit: Option<NonZeroUsize>,
        #[command(flatten)]
        log: cli::LogOptions,
    },
}

pub async fn run(session: &Session, command: ConsulCommand) -> Result<ExitCode> {
    let ConsulCommand::Sweep { yes, limit, log } = command;
    log.start();
    let settings = session.settings()?.consul.unwrap_or_default();
    let mode = if yes { Mode::Delete { cap: limit, unattended: false } } else { Mode::DryRun };
    let report = saltward_consul::sweep(&settings, mode, || claimed_tokens(session, yes)).await?;
    session.print(&report);
    Ok(report.error.as_ref().map_or(ExitCode::SUCCESS, cli::report))
}

async fn claimed_tokens(session: &Session, will_delete: bool) -> Result<BTreeSet<Accessor>> {
    match session.server()?.ask(&ListClaimedTokens {}).await {
        Err(_) if matches!(session.state_dir.try_exists(), Ok(false)) => Ok(BTreeSet::new()),
        Err(failure) if will_delete => Err(Failure {
            message: format!("cannot learn which tokens are bound to machines: {}", failure.message),
            ..failure
        }),
        Err(failure) => {
            cli::warn(format_args!("tokens that are bound to machines are not spared: {failure}"));
            Ok(BTreeSet::new())
        }
        claimed => claimed,
    }
}

impl Render for Report {
    fn render(&self) -> String {
        let row = |finding: &Finding| {
            [
                cell(&finding.accessor),
                optional(finding.auth_method.as_ref()),
                optional(finding.owner.as_ref()),
                optional(finding.created.map(|time| format!("{time:.0}"))),
                styled(fate(finding), style_of(finding)),
                cell(name_of(&finding.reason)),
            ]
        };
        let tokens = table(
            ["ACCESSOR", "METHOD", "OWNER", "CREATED", "VERDICT", "REASON"],
            self.tokens.iter().map(row),
        );

        let mut tally = BTreeMap::<_, usize>::new();
        for finding in &self.tokens {
            *tally.entry(finding.reason).or_default() += 1;
        }
        let reasons = tally.into_iter().map(|(reason, tokens)| {
            [cell(tokens), cell(name_of(&reason.verdict())), cell(name_of(&reason)), cell(reason.sentence())]
        });
        let reasons = table(["TOKENS", "VERDICT", "REASON", "MEANING"], reasons);
        format!("{tokens}\n{reasons}\n{}", conclusion(self))
    }
}

fn fate(finding: &Finding) -> String {
    finding.outcome.map_or_else(|| name_of(&finding.verdict), |outcome| name_of(&outcome))
}

fn style_of(finding: &Finding) -> Style {
    match (finding.outcome, finding.verdict) {
        (Some(Outcome::Failed), _) => AnsiColor::Red.on_default(),
        (_, Verdict::Orphan) => AnsiColor::Yellow.on_default(),
        (_, Verdict::Undecided) => Style::new(),
        (_, Verdict::Keep) => AnsiColor::Green.on_default(),
    }
}

fn conclusion(report: &Report) -> String {
    let Totals { orphans, deleted, failed, deferred, .. } = report.totals;
    let found = count(orphans, "orphan");
    match orphans {
        0 => "no orphans: nothing to delete".to_owned(),
        _ if report.dry_run => format!("dry run: found {found}. To delete them for good, add --yes"),
        _ if deleted == orphans => format!("deleted {found}"),
        _ => format!("deleted {deleted} of {found}: {failed} failed, {deferred} beyond the limit"),
    }
}
