//! Salt's configuration, read the way Salt reads it.

mod cache;
mod crypto;
mod files;
mod master;
mod minion;
mod options;
mod own_file;
mod proxy;
mod sign_in;
mod sign_in_rules;
mod yaml;

pub use cache::CacheOptions;
pub use crypto::{CryptoOptions, CryptoSupport};
pub use master::{MasterConfig, user_name};
pub use minion::{Build, MinionConfig};
pub use own_file::OwnSettings;
pub use proxy::ProxyConfig;
pub use sign_in::{MasterAddress, MasterFinger, SignInOptions};
pub(crate) use sign_in_rules::SignInRules;
