//! Reading a program's own TOML settings.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Kind, Result, text};

/// Reads the file that was named, which must exist, or else the usual one, which need not.
pub fn load<T: DeserializeOwned + Default>(named: Option<&Path>, usual: &Path) -> Result<T> {
    let path = named.unwrap_or(usual);
    match text::read(path).map_err(|failure| failure.of_kind(Kind::Config))? {
        Some(text) => parse(&text, path),
        None if named.is_none() => Ok(T::default()),
        None => Err(Kind::Config
            .because("bad-config", format_args!("{} does not exist", path.display()))
            .next("Check --config. Without it, every setting has its default.")),
    }
}

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    // The parser's own report quotes the line, which may hold a password.
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Kind::Config
            .because(
                "bad-config",
                format_args!("{}, line {line}: {}", path.display(), error.message().trim()),
            )
            .next("Fix that line. The check-config command tests the file without starting anything.")
    })
}
