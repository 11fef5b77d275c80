//! Patterns for ids.

use std::fmt;
use std::str::FromStr;

use saltward_base::{serde_as_text, text_schema};
use serde::{Deserialize, Serialize};

use crate::MinionId;

/// A pattern for ids, as in Salt's targeting: `*`, `?` and `[a-z]`, with letter case significant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IdGlob(glob::Pattern);

impl IdGlob {
    /// The longest that a request may have. Parsing does not check it, so that stored globs are still read.
    pub const MAX_BYTES: usize = 512;

    pub fn matches(&self, id: &MinionId) -> bool {
        self.prefix().map_or_else(|| self.0.matches(id.as_str()), |prefix| id.as_str().starts_with(prefix))
    }

    /// For the usual kind of glob, such as `web*`, which is much quicker to match.
    pub fn prefix(&self) -> Option<&str> {
        self.0.as_str().strip_suffix('*').filter(|prefix| !prefix.bytes().any(|byte| b"*?[".contains(&byte)))
    }

    pub fn is_everything(&self) -> bool {
        self.0.as_str() == "*"
    }

    /// Whether its form shows that it matches every id that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let theirs = other.parts();
        // For each length, whether the parts so far cover that many of theirs.
        let mut covered: Vec<bool> = (0..=theirs.len()).map(|length| length == 0).collect();
        for own in self.parts() {
            let class = if let Part::Class(class) = own { glob::Pattern::new(class).ok() } else { None };
            let mut next = vec![own == Part::Star && covered[0]];
            for (before, part) in theirs.iter().enumerate() {
                next.push(match own {
                    Part::Star => next[before] || covered[before + 1],
                    _ => covered[before] && own.covers(part, class.as_ref()),
                });
            }
            covered = next;
        }
        covered[theirs.len()]
    }

    /// A pattern for SQL's `LIKE` that admits at least the same ids, and needs no escapes.
    pub fn like(&self) -> String {
        let like = |part| match part {
            Part::Star => '%',
            Part::Char(c) if !"%\\\0".contains(c) => c,
            _ => '_',
        };
        self.parts().into_iter().map(like).collect()
    }

    fn parts(&self) -> Vec<Part<'_>> {
        let (mut rest, mut parts) = (self.0.as_str(), Vec::new());
        while let Some(first) = rest.chars().next() {
            let length = if first == '[' {
                // The first member of a class may be the closing bracket.
                let mut later = rest.char_indices().skip(if rest.starts_with("[!") { 3 } else { 2 });
                later.find(|&(_, c)| c == ']').map_or(rest.len(), |(at, _)| at + 1)
            } else {
                first.len_utf8()
            };
            parts.push(match first {
                '*' => Part::Star,
                '?' => Part::Any,
                '[' => Part::Class(&rest[..length]),
                c => Part::Char(c),
            });
            rest = &rest[length..];
        }
        parts
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part<'a> {
    Star,
    Any,
    Class(&'a str),
    Char(char),
}

impl Part<'_> {
    /// `class` is this part compiled, if it is a class.
    fn covers(&self, other: &Self, class: Option<&glob::Pattern>) -> bool {
        match (self, other) {
            (_, Self::Star) => false,
            (Self::Any, _) => true,
            (Self::Class(_), Self::Char(c)) => {
                class.is_some_and(|class| class.matches(c.encode_utf8(&mut [0; 4])))
            }
            _ => self == other,
        }
    }
}

impl FromStr for IdGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The library gives `**` a meaning for paths. In Salt it is the same as `*`.
        let mut chars: Vec<char> = text.chars().collect();
        chars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        match glob::Pattern::new(&String::from_iter(chars)) {
            Ok(_) if text.is_empty() => Err("an empty glob matches nothing".into()),
            Ok(pattern) => Ok(Self(pattern)),
            Err(error) => Err(format!("{text:?} is not a glob: {}", error.msg)),
        }
    }
}

impl fmt::Display for IdGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.as_str())
    }
}

serde_as_text!(IdGlob);
text_schema!(IdGlob: "A pattern for ids, with *, ? and [a-z]");

#[cfg(test)]
mod tests {
    use super::*;

    fn glob(text: &str) -> IdGlob {
        text.parse().unwrap()
    }

    /// Every sequence of up to `most` of `parts`.
    fn sequences(parts: &[&str], most: usize) -> Vec<String> {
        let shorter = if most > 1 { sequences(parts, most - 1) } else { Vec::new() };
        let longer = shorter.iter().flat_map(|start| parts.iter().map(move |part| format!("{start}{part}")));
        parts.iter().map(ToString::to_string).chain(longer).collect()
    }

    #[test]
    fn globs_match_as_in_salt() {
        let matches = |glob: &str, id: &str| glob.parse::<IdGlob>().unwrap().matches(&id.parse().unwrap());
        assert!(matches("web**", "web1.example") && matches("web[0-9]", "web7") && matches("*", ".hidden"));
        assert!(!matches("web*", "Web1") && !matches("web", "web1"));
    }

    #[test]
    fn a_glob_covers_those_that_are_plainly_no_wider() {
        for (own, other, covers) in [
            ("web*", "web*", true),
            ("web*", "web-eu-?[0-9]*", true),
            ("*.eu", "web*.eu", true),
            ("web[0-9]", "web7", true),
            ("web[]x]", "web]", true),
            ("web*", "we*", false),
            ("web*", "*web", false),
            ("web*", "?eb1", false),
            ("web?", "web*", false),
            ("*]", "[a]", false),
            ("web[!1]", "web[12]", false),
        ] {
            assert_eq!(glob(own).covers(&glob(other)), covers, "{own} and {other}");
        }
    }

    #[test]
    fn no_short_glob_covers_one_that_matches_more() {
        let ids: Vec<MinionId> =
            sequences(&["a", "b", "]"], 4).iter().map(|id| id.parse().unwrap()).collect();
        let with_matches =
            |text: &String| (glob(text), Vec::from_iter(ids.iter().map(|id| glob(text).matches(id))));
        let globs: Vec<_> =
            sequences(&["a", "]", "*", "?", "[!a]", "[]b]"], 3).iter().map(with_matches).collect();
        for (own, own_ids) in &globs {
            assert!(own.covers(own), "{own}");
            for (other, other_ids) in globs.iter().filter(|(other, _)| own.covers(other)) {
                assert!(own_ids.iter().zip(other_ids).all(|(own, other)| own >= other), "{own} and {other}");
            }
        }
    }

    #[test]
    fn the_form_for_sql_has_no_escapes() {
        assert_eq!(glob(r"web_[!0-9]?%\*.é").like(), "web_____%.é");
    }
}
