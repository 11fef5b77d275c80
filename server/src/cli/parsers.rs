//! Values of flags that several commands have.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use saltward_base::{Kind, Result, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::Event;

/// In characters. Each entry of the log that a command causes has a copy.
const LONGEST_REASON: usize = 500;

/// Takes any of `values` by its name in JSON.
pub fn one_of<T>(values: &[T]) -> impl TypedValueParser<Value = T>
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    PossibleValuesParser::new(values.iter().map(text::name_of)).try_map(|name| text::named(&name))
}

pub fn event(name: &str) -> Result<Event, &'static str> {
    let known = text::named(name).ok().filter(|&event| event != Event::Unknown);
    known.ok_or("the log has no such event; each line has its event after the time")
}

pub fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        0 => Err("it is empty".into()),
        1..=LONGEST_REASON => Ok(text.trim().to_owned()),
        _ => Err(format!("it is longer than {LONGEST_REASON} characters")),
    }
}

/// The member of a required group that is left when the others are absent.
pub fn required<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Kind::Usage.because("usage", "an argument is missing").next("See --help."))
}
