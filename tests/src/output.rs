//! What a finished command printed, and assertions about it.

use std::fmt;

use serde_json::Value;

pub struct Output {
    pub(crate) line: String,
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit code\n{self}");
        self
    }

    /// Requires the exit code, and an error with a stable code, a cause and a next step.
    #[track_caller]
    pub fn fails(self, code: i32) -> Self {
        let this = self.exits(code);
        let explained = match serde_json::from_str::<Value>(&this.stdout) {
            Ok(json) => ["code", "message", "next"]
                .iter()
                .all(|field| json["error"][field].as_str().is_some_and(|text| !text.is_empty())),
            Err(_) => this.stderr.lines().skip_while(|line| !line.starts_with("error[")).count() >= 2,
        };
        assert!(explained, "expected an error with a code, a cause and a next step\n{this}");
        this
    }

    /// Requires `text` on either output, in any letter case.
    #[track_caller]
    pub fn says(self, text: impl AsRef<str>) -> Self {
        assert!(self.mentions(text.as_ref()), "expected it to say {:?}\n{self}", text.as_ref());
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        [&self.stdout, &self.stderr].iter().any(|output| output.to_lowercase().contains(&text.to_lowercase()))
    }

    /// Whether the gate gave up on its work. It does after a few seconds, so that a working minion starts.
    pub fn ran_out_of_time(&self) -> bool {
        self.mentions("did not finish in time") || self.mentions("did not answer in time")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("expected JSON on stdout: {error}\n{self}"),
        }
    }

    /// Requires an enrolment that succeeded in this way.
    #[track_caller]
    pub fn outcome(self, outcome: &str) -> Self {
        let this = self.succeeds();
        assert_eq!(this.json()["outcome"], outcome, "{this}");
        this
    }

    /// Adds this to what a failing test prints.
    pub(crate) fn noted(self) -> Self {
        eprintln!("{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\n{}{}[exit {:?}]", self.line, self.stdout, self.stderr, self.code)
    }
}

/// The text of `field` in each object of a JSON array.
#[track_caller]
pub fn strings(array: &Value, field: &str) -> Vec<String> {
    let Some(items) = array.as_array() else { panic!("expected an array: {array}") };
    items.iter().filter_map(|item| item[field].as_str().map(str::to_owned)).collect()
}
