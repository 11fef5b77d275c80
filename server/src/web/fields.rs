//! The fields of a query or a form, and links that have some.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use saltward_base::{Failure, Kind, Result, text};
use serde::de::DeserializeOwned;

/// A field that was left empty is absent.
#[derive(Clone, Debug, Default)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    pub fn read(encoded: &[u8]) -> Result<Self> {
        let mut fields: BTreeMap<String, String> =
            serde_urlencoded::from_bytes(encoded).map_err(|error| unfit("the form", error))?;
        fields.retain(|_, value| !value.is_empty());
        let has_nul = fields.values().any(|value| value.contains('\0'));
        if has_nul { Err(unfit("the form", "it holds a NUL character")) } else { Ok(Self(fields)) }
    }

    /// Where both have a field, this one's counts.
    #[must_use]
    pub fn or(self, mut other: Self) -> Self {
        other.0.extend(self.0);
        other
    }

    /// Exactly as it was sent.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// For what a person types, perhaps with a space at either end.
    pub fn typed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let value = Some(self.text(name).trim()).filter(|value| !value.is_empty());
        value.map(|value| value.parse().map_err(|error| unfit(name, error))).transpose()
    }

    /// For what a link or a button of the page itself has supplied.
    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let value = self.0.get(name).ok_or_else(|| unfit(name, "it is missing"))?;
        value.parse().map_err(|error| unfit(name, error))
    }

    /// For one of a list, by its name in JSON.
    pub fn chosen<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.0.get(name).map(|value| text::named(value).map_err(|error| unfit(name, error))).transpose()
    }

    /// A link to `path` with those of these fields that are `kept`, and `more`.
    pub fn link(&self, path: &str, kept: &[&str], more: &[(&str, &str)]) -> String {
        link(
            path,
            &Vec::from_iter(kept.iter().map(|&name| (name, self.text(name))).chain(more.iter().copied())),
        )
    }
}

pub fn link(path: &str, fields: &[(&str, &str)]) -> String {
    let fields = Vec::from_iter(fields.iter().filter(|(_, value)| !value.is_empty()));
    match serde_urlencoded::to_string(fields).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

fn unfit(name: &str, cause: impl Display) -> Failure {
    let cause = text::excerpt(&cause.to_string(), 400);
    Kind::Usage.because("bad-request", format_args!("{name}: {cause}")).next("Go back, and correct that.")
}
