//! Consul's login tokens: whose one is, which have outlived their pods, and deleting them.
//!
//! [`Client`] speaks to Consul, and [`sweep`] compares its tokens with Kubernetes' pods. Nothing here knows
//! about Salt. `docs/consul.md` has the rules.

mod catalog;
mod client;
mod cluster;
mod deletion;
mod endpoint;
mod errand;
mod http;
mod login;
mod pods;
mod report;
mod rules;
mod search;
mod settings;
mod sweep;
#[cfg(test)]
mod tests;
mod token;

pub use client::Client;
pub use deletion::OWN_TOKEN;
pub use report::{Finding, Outcome, Report, Totals};
pub use rules::{Reason, Verdict};
pub use settings::Settings;
pub use sweep::{Mode, sweep};
pub use token::{Accessor, LoginToken};
