use saltward_base::{Result, text};
use saltward_proto::{IdGlob, MinionId};

use crate::MasterConfig;

/// Whether `id` matches a line of the master's `autoreject_file`, as a glob or as a regular expression.
pub fn is_autorejected(master: &MasterConfig, id: &MinionId) -> Result<bool> {
    let Some(path) = &master.autoreject_file else { return Ok(false) };
    Ok(text::read(path)?.is_some_and(|text| matches_a_line(&text, id)))
}

fn matches_a_line(text: &str, id: &MinionId) -> bool {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).any(|line| {
        line == id.as_str()
            || line.parse::<IdGlob>().is_ok_and(|glob| glob.matches(id))
            // If matching is so costly that the engine gives up, the id counts as a match.
            || fancy_regex::Regex::new(&format!(r"\A{line}\z")).is_ok_and(|regex| regex.is_match(id.as_str()).unwrap_or(true))
    })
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
}
