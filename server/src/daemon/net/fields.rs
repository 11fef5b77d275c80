//! The fields of an operator's request: which there may be, and how long.

use std::fmt;

use saltward_base::{Kind, Result, text};
use saltward_proto::IdGlob;
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::http::{parse, unreadable};

/// With the unknown ones that are let pass.
const MAX_FIELDS: usize = 100;

/// Each glob of `exclude` is tried on every id.
const MAX_EXCLUDE_BYTES: usize = 8 * 1024;

const MAX_FIELD_BYTES: usize = 4 * 1024;

/// A misspelt `dry_run` must not go ahead. An unknown field that is off is let pass, so that a newer command works
/// with this server until it asks for something new.
pub fn parse_strictly<R: Serialize + DeserializeOwned>(json: &[u8]) -> Result<R> {
    let given = serde_json::Deserializer::from_slice(json).deserialize_map(NamesInUse).map_err(unreadable)?;
    let request: R = parse(json)?;
    let known = serde_json::to_value(&request).map_err(unreadable)?;
    match given.iter().find(|name| known.get(name).is_none()) {
        Some(name) => Err(unreadable(format_args!("this route has no field {}", text::excerpt(name, 64)))),
        None => Ok(request),
    }
}

/// Finds the names of the fields that are not off. It builds no values, which could take a hundred times their size.
struct NamesInUse;

impl<'de> Visitor<'de> for NamesInUse {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Vec<String>, A::Error> {
        let mut names = Vec::new();
        for _ in 0..=MAX_FIELDS {
            match fields.next_entry::<String, &RawValue>()? {
                Some((_, value)) if is_off(value.get()) => {}
                Some((name, _)) => names.push(name),
                None => return Ok(names),
            }
        }
        Err(de::Error::custom(format_args!("it has more than {MAX_FIELDS} fields")))
    }
}

fn is_off(json: &str) -> bool {
    matches!(json, "null" | "false") || json.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]")
}

/// A field has one meaning in every request, and so one limit. That of a list is for all its items together.
pub fn check_lengths(request: &impl Serialize) -> Result<()> {
    let Value::Object(fields) = serde_json::to_value(request).map_err(unreadable)? else { return Ok(()) };
    for (name, value) in &fields {
        let max = match name.as_str() {
            "match" => IdGlob::MAX_BYTES,
            "exclude" => MAX_EXCLUDE_BYTES,
            // These are limited where they are read, or are only sent back.
            "public_key" | "report" | "proof_command" => continue,
            _ => MAX_FIELD_BYTES,
        };
        check_length(name, text_bytes(value), max)?;
    }
    Ok(())
}

pub fn check_length(name: &str, bytes: usize, max: usize) -> Result<()> {
    if bytes <= max {
        return Ok(());
    }
    let cause = format!("{name} has {bytes} bytes, and may have at most {max}");
    Err(Kind::Usage.because("too-large", cause).next("Give a shorter one."))
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        _ => 0,
    }
}
