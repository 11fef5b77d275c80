//! Naming minions to `salt` so that no one publication keeps a worker of the master busy for long.
//!
//! Before 3008, Salt compares each id of a list with each accepted key, but reads the store only once for
//! a pattern. From 3008 it opens just the files of a list, and reading the store is the slow part.

use std::fmt::Write;

use saltward_proto::MinionId;

/// The longest target in one command, in bytes. Linux allows an argument 128 KiB.
const LONGEST_TARGET: usize = 100_000;

/// The most ids in one list, and in one pattern. Either costs a worker about half a second.
const MOST_LISTED: usize = 1000;
const MOST_IN_PATTERN: usize = 2500;

/// How many comparisons of an id with a key take a quarter of a second.
const MOST_COMPARISONS: usize = 5_000_000;

/// Python cannot compile a pattern that is nested without limit.
const DEEPEST: usize = 16;

/// Whether lists of so many ids would be slow on a master that compares them with all its keys.
pub fn are_many(ids: usize, keys: usize) -> bool {
    ids.saturating_mul(keys) > MOST_COMPARISONS
}

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    List(String),
    Pattern(String),
    Compound(String),
}

impl Target {
    pub fn flag(&self) -> &'static str {
        match self {
            Self::List(_) => "--list",
            Self::Pattern(_) => "--pcre",
            Self::Compound(_) => "--compound",
        }
    }

    pub fn text(&self) -> &str {
        let (Self::List(text) | Self::Pattern(text) | Self::Compound(text)) = self;
        text
    }

    /// The same minions, named in a way that every transport sends to all of its subscribers.
    pub fn into_broadcast(self) -> Self {
        match self {
            Self::List(list) => Self::Compound(format!("L@{list}")),
            Self::Pattern(pattern) => Self::Compound(format!("E@{pattern}")),
            Self::Compound(_) => self,
        }
    }
}

/// The targets that reach exactly `ids`.
pub fn targets(ids: &[MinionId], avoid_lists: bool) -> Vec<Target> {
    // Salt splits a list at commas and spaces, so ids with anything unusual go by pattern.
    let is_plain = |id: &&str| {
        !id.starts_with('-') && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let (plain, mut odd): (Vec<_>, Vec<_>) =
        ids.iter().map(MinionId::as_str).partition(|id| !avoid_lists && is_plain(id));
    odd.sort_unstable();
    odd.dedup();
    let lists = plain.chunks(MOST_LISTED).flat_map(|ids| split_to_fit(ids, |ids| ids.join(",")));
    let patterns = odd
        .chunks(MOST_IN_PATTERN)
        .flat_map(|ids| split_to_fit(ids, |ids| format!(r"(?:{})\Z", pattern(ids, 0))));
    lists.map(Target::List).chain(patterns.map(Target::Pattern)).collect()
}

fn split_to_fit(ids: &[&str], target: fn(&[&str]) -> String) -> Vec<String> {
    match target(ids) {
        whole if whole.len() <= LONGEST_TARGET => vec![whole],
        _ => ids.chunks(ids.len().div_ceil(2)).flat_map(|half| split_to_fit(half, target)).collect(),
    }
}

/// Sorted words that start alike share that start, so that Salt tries a key against few of them.
fn pattern(words: &[&str], depth: usize) -> String {
    let start_alike = |a: &&str, b: &&str| depth < DEEPEST && a.chars().next() == b.chars().next();
    let branch = |group: &[&str]| {
        let (first, last) = (group[0], group[group.len() - 1]);
        let shared = first.chars().zip(last.chars()).take_while(|(a, b)| a == b);
        let start = &first[..shared.map(|(c, _)| c.len_utf8()).sum()];
        if group.len() == 1 {
            return escaped(start);
        }
        let rests: Vec<_> = group.iter().map(|word| &word[start.len()..]).collect();
        format!("{}(?:{})", escaped(start), pattern(&rests, depth + 1))
    };
    words.chunk_by(start_alike).map(branch).collect::<Vec<_>>().join("|")
}

fn escaped(word: &str) -> String {
    let mut pattern = String::new();
    for c in word.chars() {
        match c {
            '.' => pattern.push_str(r"\."),
            _ if c.is_ascii_alphanumeric() || "-_".contains(c) => pattern.push(c),
            _ => drop(write!(pattern, r"\U{:08x}", u32::from(c))),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<MinionId> {
        names.into_iter().map(|name| name.as_ref().parse().unwrap()).collect()
    }

    #[test]
    fn an_id_that_a_list_would_split_is_targeted_by_pattern() {
        let pattern = r"(?:-|b\U00000020c)\Z";
        assert_eq!(
            targets(&ids(["a", "b c", "007", "-"]), false),
            [Target::List("a,007".into()), Target::Pattern(pattern.into())]
        );
    }

    #[test]
    fn a_publication_holds_no_more_than_its_share() {
        let count =
            |size: usize, avoid_lists| targets(&ids((0..size).map(|n| format!("m{n}"))), avoid_lists).len();
        assert_eq!(
            [count(1000, false), count(1001, false), count(2500, true), count(2501, true)],
            [1, 2, 1, 2]
        );
        assert_eq!([are_many(50, 100_000), are_many(51, 100_000)], [false, true]);
    }

    #[test]
    fn long_ids_are_split_without_loss() {
        let ids = ids((0..1000).map(|n| format!("{n:x>255}")));
        let targets = targets(&ids, false);
        assert!(targets.iter().all(|list| list.text().len() <= LONGEST_TARGET));
        assert!(targets.iter().flat_map(|list| list.text().split(',')).eq(ids.iter().map(MinionId::as_str)));
    }

    #[test]
    fn a_pattern_matches_its_ids_and_no_others() {
        let nested = (1..60).map(|length| "a".repeat(length));
        let odd = ["é", "è", "éé", "a.b", "a+b", "(", "|"].map(String::from);
        let names: Vec<_> = (0..300).map(|n| format!("web{n}")).chain(nested).chain(odd).collect();
        for offset in 0..2 {
            let wanted: Vec<_> = names.iter().skip(offset).step_by(2).collect();
            let [Target::Pattern(pattern)] = &targets(&ids(&wanted), true)[..] else {
                panic!("several targets")
            };
            let regex = fancy_regex::Regex::new(&format!(r"\A{}", pattern.replace(r"\Z", r"\z"))).unwrap();
            assert_eq!(
                names.iter().filter(|name| regex.is_match(*name).unwrap()).collect::<Vec<_>>(),
                wanted
            );
        }
    }
}
