//! Where tokens come from. Never from an argument, since any user can read a process's arguments.

use std::path::Path;

use saltward_base::{Kind, Result, text};
use saltward_proto::messages::Heartbeat;
use saltward_proto::{Secret, Token};

use crate::client::Client;
use crate::machine::Machine;
use crate::state::State;

pub fn from_environment() -> Result<Option<Token>> {
    let text = std::env::var_os("SALTWARD_TOKEN").filter(|text| !text.is_empty());
    text.map(|text| Token::parse_from(&text.to_string_lossy(), "SALTWARD_TOKEN")).transpose()
}

pub fn from_file(path: &Path) -> Result<Option<Token>> {
    let text = text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?;
    text.map(|text| Token::parse_from(&text, &path.to_string_lossy())).transpose()
}

/// The token in the usual file, unless an enrolment has seen it there.
pub fn unused(machine: &Machine, state: &State) -> Result<Option<Token>> {
    if file_hash(machine) == state.token_file_used {
        Ok(None)
    } else {
        from_file(&machine.settings.token_file)
    }
}

/// Whether `token` is new to an enrolled machine, and for a server that its enrolment could not reach or
/// recognise, such as one that has lost its state.
pub fn is_for_another_server(token: &Token, state: &State) -> bool {
    let Some((_, _, known)) = state.enrolment() else { return false };
    let has_known_pin = token.contact.pins.iter().any(|pin| known.pins.contains(pin));
    let has_known_address = token.contact.servers.iter().any(|server| known.servers.contains(server));
    state.token.as_ref() != Some(token) && !(has_known_pin && has_known_address)
}

/// The unused token, if it is for this id, and its server now answers at an address of the known one's.
///
/// A server that is only down has not been replaced. A token for a server elsewhere may be meant for a move on
/// another day, so the running agent never uses one.
pub async fn for_rebuilt_server(machine: &Machine, state: &State) -> Option<Token> {
    let (id, key, known) = state.enrolment()?;
    let token = unused(machine, state).ok()??;
    let keeps_id = token.id.as_ref().is_none_or(|named| named == id);
    let mut at_known_address = token.contact.clone();
    at_known_address.servers.retain(|server| known.servers.contains(server));
    if !keeps_id || at_known_address.servers.is_empty() || !is_for_another_server(&token, state) {
        return None;
    }
    // A heartbeat, since it changes nothing on the server.
    let heartbeat = Heartbeat { id: id.clone(), run: None, key_on_disk: None };
    let client = Client::new(&at_known_address, Some(&key.load().ok()?)).ok()?;
    client.send(&heartbeat).await.ok()?;
    Some(token)
}

pub fn file_hash(machine: &Machine) -> Option<String> {
    text::read(&machine.settings.token_file).ok().flatten().map(|text| Secret::from(text).hash())
}
