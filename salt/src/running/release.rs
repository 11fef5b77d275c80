//! A release of Salt, and whether saltward has been tested with one as new.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The newest release of each series that `make test` runs.
const NEWEST_TESTED: [Release; 3] = [Release::new(3006, 30), Release::new(3007, 17), Release::new(3008, 7)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release {
    pub series: u32,
    pub patch: u32,
}

impl Release {
    pub const fn new(series: u32, patch: u32) -> Self {
        Self { series, patch }
    }

    /// Reads what `salt --version` prints, such as `salt 3008.7 (Argon)`.
    pub(crate) fn printed_in(line: &str) -> Option<Self> {
        line.split_whitespace().find_map(|word| word.parse().ok())
    }

    /// Salt changes its behaviour within a series too, so a new patch release of an old series counts.
    pub fn is_newer_than_tested(self) -> bool {
        let in_series = NEWEST_TESTED.iter().find(|tested| tested.series == self.series);
        in_series.or(NEWEST_TESTED.last()).is_some_and(|&tested| self > tested)
    }
}

/// Leaves out what follows the two numbers, as in `3009.0rc1` or `3006.9+12.g34ab`.
impl FromStr for Release {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit());
        let series = numbers.next().unwrap_or_default().parse()?;
        Ok(Self { series, patch: numbers.next().and_then(|patch| patch.parse().ok()).unwrap_or(0) })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.series, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_untested_if_it_is_newer_than_the_tested_ones_of_its_series() {
        for (release, is_untested) in [
            ("3005.5", false),
            ("3006.30", false),
            ("3006.31", true),
            ("3007.9+12.g34ab", false),
            ("3007.18", true),
            ("3008.7", false),
            ("3008.10", true),
            ("3009.0rc1", true),
            ("3009", true),
        ] {
            assert_eq!(release.parse::<Release>().unwrap().is_newer_than_tested(), is_untested, "{release}");
        }
    }

    #[test]
    fn a_release_is_read_from_what_salt_prints() {
        assert_eq!(Release::printed_in("salt 3008.7 (Argon)\n"), Some(Release::new(3008, 7)));
        assert_eq!(Release::printed_in("salt 3006.9+12.gabc (Sulfur)"), Some(Release::new(3006, 9)));
        assert_eq!(Release::printed_in("Traceback"), None);
    }
}
