//! Joining by a platform's proof or a TPM, inventories, and the notice of a shutdown.

mod discovery;
mod inventories;
mod kubernetes;
mod provisioners;
mod recipes;
mod rules;
mod shutdown;
mod tpm;

use saltward_proto::{Token, proof};
use saltward_salt::PlainKey;
use saltward_tests::{Machine, Server, documented};

/// What `machine`'s agent would ask its platform for.
fn audience(server: &Server, id: &str, machine: &Machine) -> String {
    let pin = server.token("--public").parse::<Token>().unwrap().contact.pins[0];
    proof::audience(
        pin,
        id.parse().ok().as_ref(),
        PlainKey::parse(&machine.minion.key().public).unwrap().id(),
    )
}

fn command_flag(command: &str) -> String {
    format!("--proof-command {}", shlex::try_quote(command).unwrap())
}

/// The message of the last entry in the log.
#[track_caller]
fn last_logged(server: &Server, filter: &str) -> String {
    saltward_tests::strings(&server.json(&format!("log {filter}")), "message").pop().unwrap_or_default()
}
