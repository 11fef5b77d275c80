//! Keys, times and entries of the log, as the templates show them. Every text in here is safe to print.

use std::ops::Range;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_base::text::{name_of, printable};
use saltward_proto::MinionId;

use super::fields::{Fields, link};
use crate::api::{Flag, KeyDetail, KeyRow, Problem, State};
use crate::model::Entry;
use crate::views::evidence::relative;
use crate::views::origin;

/// How many of a problem's ids are links.
const MOST_LINKS: usize = 5;

pub struct When {
    pub exact: String,
    pub rough: String,
}

impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        Self { exact: format!("{time:.0}"), rough: relative(time) }
    }
}

pub struct Link {
    pub text: String,
    pub href: String,
}

impl From<&MinionId> for Link {
    fn from(id: &MinionId) -> Self {
        Self { text: id.to_string(), href: link("/machine", &[("id", id.as_str())]) }
    }
}

/// A text is empty where nothing is known.
pub struct Key {
    pub id: Link,
    pub state: String,
    pub is_accepted: bool,
    pub is_past: bool,
    pub is_alive: bool,
    pub is_protected: bool,
    pub is_malformed: bool,
    pub flags: Vec<String>,
    pub fingerprint: String,
    pub short: String,
    /// What `salt-key -f` prints on Salt 3008.
    pub file_short: String,
    pub pool: String,
    pub os: String,
    pub host_name: String,
    pub salt_version: String,
    pub addresses: Vec<String>,
    pub joined: String,
    pub platform: String,
    pub tpm: String,
    pub seen: Option<When>,
    /// `seen` is only its last trace in Salt.
    pub is_trace: bool,
    pub since: Option<When>,
    pub detail: String,
}

impl From<&KeyRow> for Key {
    fn from(row: &KeyRow) -> Self {
        let shown = |text: Option<&str>| printable(text.unwrap_or_default()).into_owned();
        let trace = row.last_seen_in_salt.filter(|_| row.accepted_at.is_some());
        Self {
            id: Link::from(&row.id),
            state: name_of(&row.state),
            is_accepted: matches!(row.state, State::Alive | State::Silent | State::Unmanaged),
            is_past: matches!(row.state, State::Retired | State::Banned),
            is_alive: row.state == State::Alive,
            is_protected: row.flags.contains(&Flag::Protected),
            is_malformed: row.flags.contains(&Flag::Malformed),
            flags: row.flags.iter().map(name_of).collect(),
            fingerprint: row.fingerprint.as_ref().map(ToString::to_string).unwrap_or_default(),
            short: shown(row.fingerprint.as_ref().map(|it| it.short())),
            file_short: String::new(),
            pool: shown(row.pool.as_ref().map(|pool| pool.as_str())),
            os: shown(row.machine.os.as_deref()),
            host_name: shown(row.machine.host_name.as_deref()),
            salt_version: shown(row.machine.salt_version.as_deref()),
            addresses: row.machine.addresses.iter().map(ToString::to_string).collect(),
            joined: shown(row.joined.as_ref().map(origin::describe_joined).as_deref()),
            platform: shown(row.platform.as_deref().map(origin::describe_platform).as_deref()),
            tpm: row.tpm.map(|tpm| tpm.to_string()).unwrap_or_default(),
            seen: row.last_seen.or(trace).map(When::from),
            is_trace: row.last_seen.is_none(),
            since: row.accepted_at.or(row.asked_at).map(When::from),
            detail: String::new(),
        }
    }
}

impl From<&KeyDetail> for Key {
    fn from(key: &KeyDetail) -> Self {
        let file_short = key.file_fingerprint.as_ref().map(|it| it.short().to_owned()).unwrap_or_default();
        Self { file_short, detail: printable(&key.detail).into(), ..Self::from(&key.row) }
    }
}

pub struct LogLine {
    pub time: When,
    pub event: String,
    pub id: Option<Link>,
    pub short: String,
    pub message: String,
    pub actor: String,
    pub reason: String,
}

impl From<&Entry> for LogLine {
    fn from(entry: &Entry) -> Self {
        Self {
            time: entry.time.into(),
            event: name_of(&entry.event),
            id: entry.id.as_ref().map(Link::from),
            short: entry.fingerprint.as_ref().map(|it| it.short().to_owned()).unwrap_or_default(),
            message: printable(&entry.message).into(),
            actor: printable(&entry.actor).into(),
            reason: printable(entry.reason.as_deref().unwrap_or_default()).into(),
        }
    }
}

pub struct Trouble {
    pub code: String,
    pub message: String,
    pub fix: String,
    pub ids: Vec<Link>,
}

impl From<&Problem> for Trouble {
    fn from(Problem { code, ids, message, fix }: &Problem) -> Self {
        let ids = ids.iter().take(MOST_LINKS).map(Link::from).collect();
        Self { code: code.clone(), message: printable(message).into(), fix: printable(fix).into(), ids }
    }
}

/// One entry of a drop-down list.
pub struct Choice {
    pub value: String,
    pub label: String,
    pub is_chosen: bool,
}

impl Choice {
    pub fn among(values: impl IntoIterator<Item = String>, chosen: &str) -> Vec<Self> {
        values
            .into_iter()
            .map(|value| Self { is_chosen: value == chosen, label: value.clone(), value })
            .collect()
    }
}

/// The way to the rows before and after those that are shown.
#[derive(Default)]
pub struct Pager {
    pub summary: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    /// The rows that the field `page` asks for.
    pub fn rows(fields: &Fields, each: usize) -> Result<Range<usize>> {
        let page = fields.typed::<u32>("page")?.unwrap_or(1).max(1) as usize;
        Ok((page - 1) * each..page * each)
    }

    /// `link` leads to the page with a number.
    pub fn numbered(rows: &Range<usize>, total: usize, link: impl Fn(&str) -> String) -> Self {
        let (page, last) = (rows.end / rows.len(), total.div_ceil(rows.len()));
        let range =
            format!("{}–{} of {}", grouped(rows.start + 1), grouped(rows.end.min(total)), grouped(total));
        Self {
            summary: if rows.start < total { range } else { String::new() },
            previous: (page > 1).then(|| link(&(page - 1).min(last).max(1).to_string())),
            next: (page < last).then(|| link(&(page + 1).to_string())),
        }
    }
}

/// "100,000".
pub fn grouped(number: usize) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// A message that starts with one of saltward's own words gets a capital. An id keeps its case.
pub fn sentence(message: &str) -> String {
    let (message, own) = (
        printable(message),
        ["a ", "an ", "it ", "its ", "no ", "neither ", "that ", "the ", "this ", "too "],
    );
    let mut sentence = message.into_owned();
    if own.iter().any(|word| sentence.starts_with(word)) {
        sentence[..1].make_ascii_uppercase();
    }
    if sentence.ends_with('.') || sentence.contains(": saltward") { sentence } else { sentence + "." }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pager_leads_only_to_pages_that_have_rows() {
        for (page, total, expected) in [
            ("", 0, ("", None, None)),
            ("0", 50, ("1–50 of 50", None, None)),
            ("1", 51, ("1–50 of 51", None, Some("2"))),
            ("2", 51, ("51–51 of 51", Some("1"), None)),
            ("21", 100_000, ("1,001–1,050 of 100,000", Some("20"), Some("22"))),
            ("4294967295", 51, ("", Some("2"), None)),
        ] {
            let rows = Pager::rows(&Fields::read(format!("page={page}").as_bytes()).unwrap(), 50).unwrap();
            let pager = Pager::numbered(&rows, total, str::to_owned);
            assert_eq!((pager.summary.as_str(), pager.previous.as_deref(), pager.next.as_deref()), expected);
        }
    }
}
