//! Salt's configuration, read the way Salt reads it.

mod build_paths;
mod cache;
mod crypto;
mod files;
mod id_rules;
mod master;
mod minion;
mod options;
mod own_file;
mod proxy;
mod sign_in;
mod sign_in_rules;
mod yaml;

pub use build_paths::{BuildPaths, PathSource};
pub use cache::CacheOptions;
pub use crypto::CryptoOptions;
pub use id_rules::IdRules;
pub(crate) use master::TlsFiles;
pub use master::{MasterConfig, user_name};
pub use minion::{Build, MinionConfig};
pub use proxy::ProxyConfig;
pub use sign_in::{MasterAddress, MasterFinger, SignInOptions};
pub(crate) use sign_in_rules::{SignInRules, StartRules};
