//! Where tokens come from. Never from an argument, since any user can read a process's arguments.

use std::io::IsTerminal;
use std::path::Path;

use saltward_base::{Failure, IoContext, Kind, Result, text};
use saltward_proto::{Secret, Token};

use crate::machine::Machine;
use crate::state::State;

pub fn from_environment() -> Result<Option<Token>> {
    let text = std::env::var_os("SALTWARD_TOKEN").filter(|text| !text.is_empty());
    text.map(|text| parse(&text.to_string_lossy(), "SALTWARD_TOKEN")).transpose()
}

/// From a file that must exist, or from stdin for `-`.
pub fn from_named_file(path: &Path) -> Result<Token> {
    if path != Path::new("-") {
        let missing = || {
            Kind::Config
                .because("bad-token", format_args!("{} does not exist", path.display()))
                .next("Check that path.")
        };
        return from_file(path)?.ok_or_else(missing);
    }
    if std::io::stdin().is_terminal() {
        saltward_base::cli::note("Paste the token, then press Enter and Ctrl-D.");
    }
    parse(&text::read_from(std::io::stdin()).or_cannot("read", Path::new("stdin"))?, "stdin")
}

pub fn from_file(path: &Path) -> Result<Option<Token>> {
    let text = text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?;
    text.map(|text| parse(&text, &path.to_string_lossy())).transpose()
}

/// The token in the usual file, unless an enrolment has seen it there.
pub fn unused(machine: &Machine, state: &State) -> Result<Option<Token>> {
    if file_hash(machine) == state.token_file_used {
        Ok(None)
    } else {
        from_file(&machine.settings.token_file)
    }
}

pub fn file_hash(machine: &Machine) -> Option<String> {
    text::read(&machine.settings.token_file).ok().flatten().map(|text| Secret::from(text).hash())
}

fn parse(text: &str, source: &str) -> Result<Token> {
    text.parse()
        .map_err(|failure: Failure| Failure { message: format!("{source}: {}", failure.message), ..failure })
}
