//! `saltward show`, laid out for the screen that it is on.

use std::io::{self, IsTerminal};

use saltward_base::text::{name_of, printable};
use terminal_size::{Height, Width, terminal_size_of};
use textwrap::{Options, WordSplitter};

use super::render::{BAD, BOLD, DIM, NOTABLE, Render, flags, log_line, style_of};
use crate::api::{Explanation, KeyDetail, Problem, State};
use crate::views::evidence::{self, relative};
use crate::views::origin;

/// A screen whose size cannot be found out.
const USUAL: Screen = Screen { columns: 80, rows: 24 };

/// Below this, wrapping does more harm than good.
const FEWEST_COLUMNS: usize = 40;

#[derive(Clone, Copy)]
struct Screen {
    columns: usize,
    rows: usize,
}

impl Screen {
    /// A pipe has no limits, unless `COLUMNS` is set.
    fn of_stdout() -> Self {
        let own = terminal_size_of(io::stdout())
            .map(|(Width(columns), Height(rows))| (columns.into(), rows.into()));
        let named =
            std::env::var("COLUMNS").ok().and_then(|columns| Some((columns.parse().ok()?, USUAL.rows)));
        match own.or(named) {
            Some((columns, rows)) => Self { columns: FEWEST_COLUMNS.max(columns), rows },
            None if io::stdout().is_terminal() => USUAL,
            None => Self { columns: usize::MAX, rows: usize::MAX },
        }
    }

    fn wrap(self, text: &str, indent: usize, further: usize) -> Vec<String> {
        let (first, rest) = (" ".repeat(indent), " ".repeat(further));
        let options = Options::new(self.columns).initial_indent(&first).subsequent_indent(&rest);
        let lines =
            textwrap::wrap(text, options.word_splitter(WordSplitter::NoHyphenation).break_words(false));
        lines.into_iter().map(Into::into).collect()
    }

    /// Each command stays one that can be pasted.
    fn fix(self, fix: &str) -> Vec<String> {
        if let whole @ [_] = &self.wrap(fix, 2, 2)[..] {
            return whole.to_vec();
        }
        let parts = fix.replace(": saltward", ":\nsaltward").replace(", or", "\nor");
        let part = |part: &str| match part.starts_with("saltward") || part.starts_with("rm ") {
            true => vec![Self { columns: self.columns - 2, ..self }.wrap(part, 2, 4).join(" \\\n")],
            false => self.wrap(part, 2, 2),
        };
        parts.replace("\nor:\n", "\n").lines().flat_map(part).collect()
    }
}

impl Render for Explanation {
    fn render(&self) -> String {
        let screen = Screen::of_stdout();
        let mut lines = vec![format!("{BOLD}{}{BOLD:#}", self.id)];
        lines.extend(self.keys.iter().flat_map(|key| self.key_lines(key, screen)));
        lines.extend(self.no_history.iter().flat_map(|none| screen.wrap(none, 2, 4)));
        lines.extend(self.tpm.map(|tpm| format!("  TPM {tpm}")));
        lines.extend(self.consul_tokens.iter().map(|accessor| format!("  Consul token {accessor}")));
        lines.extend((!self.problems.is_empty()).then(String::new));
        for Problem { code, message, fix, .. } in &self.problems {
            lines.extend(screen.wrap(&format!("{BAD}{code}{BAD:#}: {}", printable(message)), 0, 2));
            lines.extend(screen.fix(&printable(fix)));
        }
        lines.push(String::new());

        let mut log: Vec<_> = self.log.iter().map(|entry| screen.wrap(&log_line(entry, ""), 0, 4)).collect();
        // One row points to the rest of the log, and one is the shell's prompt.
        let room = screen.rows.saturating_sub(lines.len() + 2);
        while log.len() > 1 && log.iter().map(Vec::len).sum::<usize>() > room {
            log.remove(0);
        }
        let is_cut = self.has_more_log || log.len() < self.log.len();
        lines.extend(log.concat());
        lines.extend(is_cut.then(|| format!("{DIM}Earlier entries: {}{DIM:#}", self.id.command("log", ""))));
        lines.join("\n")
    }
}

impl Explanation {
    fn key_lines(
        &self,
        KeyDetail { row, file_fingerprint, detail }: &KeyDetail,
        screen: Screen,
    ) -> Vec<String> {
        let (style, flags) = (style_of(row.state), flags(row));
        let flags = if flags.is_empty() { flags } else { format!(" {NOTABLE}[{flags}]{NOTABLE:#}") };
        let mut lines = screen.wrap(
            &format!("{style}{:<10}{style:#}{}{flags}", name_of(&row.state), printable(detail)),
            2,
            12,
        );
        let is_past = matches!(row.state, State::Retired | State::Banned);
        match row.fingerprint.as_ref().map(|it| (it.to_string(), it.short())) {
            Some((whole, _)) if whole.len() + 4 <= screen.columns => lines.push(format!("    {whole}")),
            Some((_, short)) if is_past => lines.push(format!("    {short}…")),
            Some((whole, _)) => {
                let bytes: Vec<_> = whole.split_inclusive(':').collect();
                lines.extend(
                    bytes
                        .chunks(16.min((screen.columns - 4) / 3))
                        .map(|some| format!("    {}", some.concat())),
                );
            }
            None => {}
        }
        let is_of_use = self.master_version.is_none_or(|version| version >= 3008) && !is_past;
        let in_salt_key = file_fingerprint.as_ref().filter(|_| is_of_use);
        let joined = row.joined.as_ref().map(origin::describe_joined).filter(|it| !it.is_empty());
        let age = row.accepted_at.filter(|_| !is_past).map(|time| {
            let trace = match row.last_seen_in_salt.filter(|_| row.last_seen.is_none()) {
                Some(trace) if trace == time => "; no later trace in Salt".into(),
                Some(trace) => format!("; last trace in Salt {}", relative(trace)),
                None => String::new(),
            };
            format!(
                "accepted {}{}{trace}",
                relative(time),
                joined.as_ref().map(|it| format!(" {it}")).unwrap_or_default()
            )
        });
        let shown =
            joined.filter(|_| row.accepted_at.is_none()).map(|proof| format!("it has proved to be {proof}"));
        let platform =
            row.platform.as_deref().map(|it| printable(&origin::describe_platform(it)).into_owned());
        let notes = [
            in_salt_key.map(|it| format!("{DIM}{}… in salt-key -f on Salt 3008{DIM:#}", it.short())),
            Some(printable(&evidence::describe(&row.machine)).into_owned()).filter(|it| !it.is_empty()),
            age,
            shown,
            row.tpm.map(|tpm| format!("TPM {tpm}")),
            platform,
        ];
        lines.extend(notes.iter().flatten().flat_map(|note| screen.wrap(note, 4, 4)));
        lines
    }
}
