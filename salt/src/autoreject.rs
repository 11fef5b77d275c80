use fancy_regex::RegexBuilder;
use saltward_base::{Result, text};
use saltward_proto::{IdGlob, MinionId};

use crate::MasterConfig;

/// How often one line may backtrack. A stranger chooses the id.
const MAX_BACKTRACKS: usize = 100_000;

/// Whether `id` matches a line of the master's `autoreject_file`, as a glob or as a regular expression.
pub fn is_autorejected(master: &MasterConfig, id: &MinionId) -> Result<bool> {
    let Some(path) = &master.autoreject_file else { return Ok(false) };
    Ok(text::read(path)?.is_some_and(|text| matches_a_line(&text, id)))
}

fn matches_a_line(text: &str, id: &MinionId) -> bool {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).any(|line| {
        line == id.as_str()
            || line.parse::<IdGlob>().is_ok_and(|glob| glob.matches(id))
            || matches_as_regex(line, id.as_str())
    })
}

fn matches_as_regex(line: &str, id: &str) -> bool {
    // Compiling costs far more than matching, and a long file has mostly the names of other machines.
    if !id.starts_with(literal_start(line)) {
        return false;
    }
    let regex = RegexBuilder::new(&format!(r"\A{line}\z")).backtrack_limit(MAX_BACKTRACKS).build();
    // If matching is so costly that the engine gives up, the id counts as a match.
    regex.is_ok_and(|regex| regex.is_match(id).unwrap_or(true))
}

/// What every id that matches `regex` starts with.
fn literal_start(regex: &str) -> &str {
    // An alternative can start with anything, and after a comment a quantifier applies to what came before it.
    if regex.contains(['|', '(']) {
        return "";
    }
    let rest = regex.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c));
    let may_omit_last = rest.starts_with(['*', '?', '{', '+']);
    &regex[..(regex.len() - rest.len()).saturating_sub(may_omit_last.into())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_name_a_glob_or_a_regular_expression() {
        let rejected =
            |id: &str| matches_a_line("# web1\n\n lab-* \ndb\\d+\nx(?!ok).+\n(", &id.parse().unwrap());
        assert!(["lab-7", "db12", "xbad", "("].into_iter().all(rejected));
        assert!(!["web1", "db12x", "xok"].into_iter().any(rejected));
    }

    #[test]
    fn an_id_need_not_start_as_its_regular_expression_does() {
        for line in ["webs?1", "webs*1", "webs{0,1}1", "db1|web1", "web.", "x?web1"] {
            assert!(matches_as_regex(line, "web1"), "{line}");
        }
    }

    #[test]
    fn an_id_that_is_too_costly_to_match_is_rejected() {
        let rejected = |length| matches_as_regex(r"(a|aa)+\1b", &"a".repeat(length));
        assert_eq!([10, 255].map(rejected), [false, true]);
    }
}
