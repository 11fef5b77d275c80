//! Giving an order: its preview, the question on a terminal, and the report.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use saltward_base::text::{count, printable};
use saltward_base::{Kind, Result, cli};
use saltward_proto::messages::Request;

use super::session::Session;
use crate::api::{Changes, Instruction, IntoOrder, Manner, Note, Reason};

/// How many warnings are printed. `--json` has them all.
const MOST_WARNINGS: usize = 10;

#[derive(Clone, Debug, clap::Args)]
pub struct Care {
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<Reason>,
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
}

impl Care {
    pub fn manner(&self) -> Manner {
        Manner { dry_run: self.dry_run, yes: self.yes, reason: self.reason.clone(), ..Manner::default() }
    }
}

pub async fn run<T: IntoOrder + Clone>(session: &Session, request: T, care: &Care) -> Result<ExitCode>
where
    Instruction<T>: Request<Reply = Changes>,
{
    let changes = give(session, request, care).await?;
    Ok(report(session, &changes, "preview: ", &dry_run_advice(&changes, care)))
}

pub async fn give<T: IntoOrder + Clone>(session: &Session, request: T, care: &Care) -> Result<Changes>
where
    Instruction<T>: Request<Reply = Changes>,
{
    let (server, order) = (session.server()?, request.clone().into_order()?);
    let is_sure = care.yes || care.dry_run || order.needs_yes();
    let give =
        async |manner| server.ask_with_progress(&Instruction { request: request.clone(), manner }).await;
    let is_grave =
        |it: &Changes| !it.warnings.is_empty() || (order.is_sweeping() && !it.changed_ids().is_empty());
    let has_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    if is_sure || !has_terminal || !order.changes_keys() {
        let changes = give(care.manner()).await?;
        warn(&changes.warnings);
        if !is_sure && is_grave(&changes) {
            cli::warn(
                "there is no terminal, so this went ahead without asking; --dry-run previews, and --yes answers",
            );
        }
        return Ok(changes);
    }
    let mut has_changed = false;
    loop {
        let preview = give(Manner { preview: true, ..care.manner() }).await?;
        if has_changed || is_grave(&preview) {
            cli::note(lines(&preview, "preview: ").trim_end());
            warn(&preview.warnings);
            confirm(&format!("Change {}?", count(preview.changed_ids().len(), "id")))?;
        }
        match give(Manner { confirm: Some(preview.preview.unwrap_or_default()), ..care.manner() }).await {
            Err(failure) if failure.code == "overtaken" => cli::warn(&failure.message),
            result => return result,
        }
        has_changed = true;
    }
}

fn warn(warnings: &[Note]) {
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| cli::warn(&warning.message));
    if let Some(more @ 1..) = warnings.len().checked_sub(MOST_WARNINGS) {
        cli::warn(format_args!("the same goes for {more} more: see --json"));
    }
}

fn confirm(question: &str) -> Result<()> {
    write!(io::stderr(), "{question} [y/N] ").ok();
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Kind::Failed.because("cancelled", "nothing was changed").next("To go ahead, answer y, or add --yes."))
}

pub fn dry_run_advice(changes: &Changes, care: &Care) -> String {
    match changes.changed_ids().len() {
        0 => "Nothing was changed.".into(),
        ids if !care.dry_run => format!("To change {}, add --yes.", count(ids, "id")),
        ids => format!("It would change {}.", count(ids, "id")),
    }
}

/// What was done is printed even if the rest failed. In a dry run, each line has `would`, and `advice` follows.
pub fn report(session: &Session, changes: &Changes, would: &str, advice: &str) -> ExitCode {
    match lines(changes, would) {
        _ if session.json => cli::print_json(changes),
        lines if lines.is_empty() && changes.error.is_none() => cli::print("nothing to do"),
        lines if changes.dry_run && !changes.changed.is_empty() => {
            cli::print(format_args!("{lines}This was a dry run. {advice}"))
        }
        lines => cli::print(lines.trim_end()),
    }
    changes.error.as_ref().map_or(ExitCode::SUCCESS, cli::report)
}

fn lines(changes: &Changes, would: &str) -> String {
    let line = |note: &Note, verb: &str| {
        let id = note.id.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
        format!("{id}{verb}{}\n", printable(&note.message))
    };
    let changed = changes.changed.iter().map(|note| line(note, if changes.dry_run { would } else { "" }));
    let skipped =
        changes.skipped.iter().map(|note| line(note, if note.id.is_some() { "left alone: " } else { "" }));
    changed.chain(skipped).chain(changes.failed.iter().map(|note| line(note, "NOT DONE: "))).collect()
}
