//! The options that choose a minion's kind of key and its algorithms.
//!
//! Each release takes other values, and older ones ignore some of the options. So saltward has no list: the agent
//! asks the installed Salt.

use std::collections::BTreeMap;

use serde::Serialize;

use super::options::Options;
use super::yaml::Value;

const NAMES: [&str; 4] = ["key_type", "signing_algorithm", "encryption_algorithm", "symmetric_algorithm"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CryptoOptions(BTreeMap<&'static str, String>);

impl CryptoOptions {
    pub(super) fn of(options: &Options) -> Self {
        let entry = |name| Some((name, options.raw(name).and_then(Value::printed)?));
        Self(NAMES.into_iter().filter_map(entry).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn key_type(&self) -> &str {
        self.0.get("key_type").map_or("rsa", String::as_str)
    }

    pub fn signing_algorithm(&self) -> Option<&str> {
        self.0.get("signing_algorithm").map(String::as_str)
    }
}
