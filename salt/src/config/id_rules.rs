//! What Salt does to a host's name when it makes an id of it, in `get_id`.

use std::path::Path;

use saltward_base::Result;

use super::files;
use super::options::unusable;
use super::yaml::Value;

#[derive(Debug)]
pub struct IdRules {
    /// With `id_function`, one of Salt's modules gives the name.
    pub has_function: bool,
    is_lowercase: bool,
    removed_domain: RemovedDomain,
}

#[derive(Debug)]
enum RemovedDomain {
    None,
    Any,
    Only(String),
}

impl IdRules {
    pub fn load(config_dir: &Path) -> Result<Self> {
        let options = files::load(config_dir, "minion", None)?.options;
        // Salt uses these before it looks anything up in sdb.
        let set = |name| options.raw(name).filter(|value| value.is_true());
        let removed_domain = match set("minion_id_remove_domain") {
            None => RemovedDomain::None,
            Some(Value::Bool(_)) => RemovedDomain::Any,
            Some(Value::Text(domain)) => RemovedDomain::Only(domain.to_string()),
            Some(_) => return Err(unusable("minion_id_remove_domain", "is neither True nor a domain")),
        };
        Ok(Self {
            has_function: set("id_function").is_some(),
            is_lowercase: set("minion_id_lowercase").is_some(),
            removed_domain,
        })
    }

    /// The id for a host's full name, before `append_domain`.
    pub fn apply(&self, name: &str) -> String {
        let name = if self.is_lowercase { name.to_lowercase() } else { name.to_owned() };
        let is_removed = |domain: &str| match &self.removed_domain {
            RemovedDomain::None => false,
            RemovedDomain::Any => true,
            RemovedDomain::Only(only) => only.to_uppercase() == domain.to_uppercase(),
        };
        match name.match_indices('.').find(|(dot, _)| is_removed(&name[dot + 1..])) {
            Some((dot, _)) => name[..dot].to_owned(),
            None => name,
        }
    }
}
