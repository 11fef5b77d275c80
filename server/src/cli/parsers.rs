//! Values of flags that several commands have.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use saltward_base::text;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::Event;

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
