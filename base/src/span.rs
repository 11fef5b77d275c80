//! Lengths of time as operators write and read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest span. Bounding it here lets all later arithmetic on times go unchecked.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A length of time such as `90s`, `30m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text.trim()) {
            // The library reads this as months.
            Ok(_) if text.contains('M') => {
                Err(format!("{text:?} is ambiguous: write m for minutes, or count days"))
            }
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("{text:?} is more than 100 years")),
            Err(_) => Err(format!("{text:?} is not a length of time such as \"90s\", \"30m\" or \"30d\"")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The library would write 45 days as a month and a remainder in seconds.
        let days = self.0.as_secs() / 86_400;
        let rest = self.0 - Duration::from_secs(days * 86_400);
        match (days, rest.is_zero()) {
            (0, _) => write!(f, "{}", humantime::format_duration(rest)),
            (_, true) => write!(f, "{days}d"),
            (_, false) => write!(f, "{days}d {}", humantime::format_duration(rest)),
        }
    }
}

/// A [`Span`], or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Limit(pub Option<Duration>);

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        text.parse().map(|Span(duration)| Self(Some(duration))).map_err(|error| error + ", or \"never\"")
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(duration) => Span(duration).fmt(f),
            None => f.write_str("never"),
        }
    }
}

/// Lets serde treat a type as the text that its `FromStr` reads and its `Display` writes.
#[macro_export]
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl TryFrom<String> for $name {
            type Error = <Self as std::str::FromStr>::Err;

            fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )+};
}

serde_as_text!(Span, Limit);
crate::text_schema!(Span: "A length of time, such as 90s, 30m or 30d", Limit: "A length of time, or never");

/// A duration in its largest sensible unit, rounded down: "4 s", "12 min", "3 d".
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_reads_back_what_it_wrote() {
        for text in ["never", "45d", "1d 2h", "1m 30s", "500ms", "0s"] {
            assert_eq!(text.parse::<Limit>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bare_number_or_an_absurd_span_is_refused() {
        for text in ["30", "", "-1s", "9999years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
