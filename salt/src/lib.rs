//! All code that depends on how Salt behaves, as seen on 3006, 3007 and 3008.

mod autoreject;
mod ban_file;
pub mod bus;
mod cache;
mod commands;
mod config;
mod dropfile;
mod fingerprint;
mod key_kind;
mod key_pair;
mod key_text;
mod msgpack;
pub mod obstacles;
mod pem;
mod plain_key;
mod ports;
mod rights;
mod running;
mod signature;
mod stamps;
mod store;

pub use autoreject::is_autorejected;
pub use ban_file::BanFile;
pub use cache::{
    Grains, Traces, forget_cached_data, forget_cached_files, is_proxy, known_syndics, last_job_returns,
};
pub use commands::{Commands, KeyEventStyle, Silence};
pub use config::{
    Build, CacheOptions, CryptoOptions, MasterAddress, MasterConfig, MasterFinger, MinionConfig, ProxyConfig,
    SignInOptions, user_name,
};
pub use config::{BuildPaths, IdRules, PathSource};
pub use dropfile::Dropfile;
pub use fingerprint::{Fingerprint, FingerprintPrefix, HashType};
pub use key_kind::KeyKind;
pub use key_pair::KeyPair;
pub use key_text::{Form, KeyText, MAX_PLAIN_BYTES};
pub use plain_key::{KEY_BITS, PlainKey, UnambiguousKey};
pub use running::{FoundMaster, Release, RunningMaster};
pub use stamps::Stamps;
pub use store::{Displaced, Folder, KeyFiles, KeyStore, Written};
