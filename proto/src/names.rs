//! Names, checked once at the edge.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use saltward_base::{Failure, Kind, serde_as_text, text, text_schema};
use serde::{Deserialize, Serialize};

/// An id that Salt's key store can hold, and so a safe file name. It displays escaped.
///
/// Salt allows ids that cause trouble, so an id that is being enrolled must also pass [`Self::check_new`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MinionId(Arc<str>);

impl MinionId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Parses an id that is to be enrolled.
    pub fn new_id(text: &str) -> Result<Self, Failure> {
        let id: Self = text.parse()?;
        id.check_new()?;
        Ok(id)
    }

    /// Refuses ids that Salt's own commands would read as an option, a list or a pattern.
    pub fn check_new(&self) -> Result<(), Failure> {
        let id = self.as_str();
        let fault = if id.contains(text::is_treacherous) {
            "holds a control character"
        } else if id.contains(['*', '?', '[', ']']) {
            "holds a glob character"
        } else if id.contains(',') {
            "holds a comma"
        } else if id.contains('\\') {
            "holds a backslash"
        } else if id.starts_with(['.', '-']) {
            "starts with a dot or a dash"
        } else if id.trim() != id {
            "starts or ends with a space"
        } else {
            return Ok(());
        };
        Err(invalid_id(id, fault))
    }

    /// `saltward VERB ID OPTIONS`, ready to paste into a shell.
    pub fn command(&self, verb: &str, options: &str) -> String {
        let id = text::shell_word(self.as_str());
        let words =
            if self.0.starts_with('-') { [verb, options, "--", &id] } else { [verb, &id, options, ""] };
        words.iter().filter(|word| !word.is_empty()).fold("saltward".into(), |line, word| line + " " + word)
    }
}

fn invalid_id(id: &str, fault: &str) -> Failure {
    let shown: String = id.chars().take(300).collect();
    Kind::Usage.because("invalid-id", format_args!("the id \"{}\" {fault}", text::printable(&shown))).next(
        "An id has 1 to 255 bytes, no slash, backslash, comma, glob or control character, \
         no space at either end, and does not start with a dot or a dash.",
    )
}

impl FromStr for MinionId {
    type Err = Failure;

    fn from_str(id: &str) -> Result<Self, Failure> {
        match id {
            "" => Err(invalid_id(id, "is empty")),
            "." | ".." => Err(invalid_id(id, "names a folder")),
            _ if id.len() > 255 => Err(invalid_id(id, "is longer than 255 bytes")),
            _ if id.contains('/') => Err(invalid_id(id, "holds a slash")),
            _ if id.contains('\0') => Err(invalid_id(id, "holds a control character")),
            _ => Ok(Self(id.into())),
        }
    }
}

impl TryFrom<String> for MinionId {
    type Error = Failure;

    fn try_from(id: String) -> Result<Self, Failure> {
        id.parse()
    }
}

impl fmt::Display for MinionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::printable(&self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PoolName(Arc<str>);

impl PoolName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_default(&self) -> bool {
        self.as_str() == "default"
    }
}

impl Default for PoolName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for PoolName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(allowed)
        {
            Ok(Self(name.into()))
        } else {
            Err(format!(
                "{name:?} is not a pool name: use up to 64 letters, digits, dashes, dots and underscores"
            ))
        }
    }
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(PoolName);
text_schema!(MinionId: "A minion's id, taken literally", PoolName: "A pool's name");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_yaml_would_rewrite_are_ordinary() {
        for id in ["007", "yes", "1.10", "Web1.example", "two words", "naïve", &"x".repeat(255)] {
            assert_eq!(MinionId::new_id(id).unwrap().as_str(), id);
        }
    }

    #[test]
    fn a_bad_new_id_is_refused_by_name_and_fault() {
        for (id, message) in [
            ("../x", r#"the id "../x" holds a slash"#),
            ("*", r#"the id "*" holds a glob character"#),
            ("a\nb", r#"the id "a\nb" holds a control character"#),
            ("a,b", r#"the id "a,b" holds a comma"#),
            ("-a", r#"the id "-a" starts with a dot or a dash"#),
            ("a ", r#"the id "a " starts or ends with a space"#),
            ("", r#"the id "" is empty"#),
        ] {
            assert_eq!(MinionId::new_id(id).unwrap_err().message, message);
        }
        assert!(MinionId::new_id(&"x".repeat(256)).is_err());
    }

    #[test]
    fn a_suggested_command_keeps_an_odd_id_literal() {
        let command = |id: &str| id.parse::<MinionId>().unwrap().command("retire", "--fingerprint ab");
        assert_eq!(command("web1"), "saltward retire web1 --fingerprint ab");
        assert_eq!(command("*"), "saltward retire '*' --fingerprint ab");
        assert_eq!(command("-x"), "saltward retire --fingerprint ab -- -x");
    }
}
