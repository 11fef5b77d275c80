//! Asking the server for a token inside a script that installs the agent and enrols.

use std::str::FromStr;

use saltward_base::{Kind, Result, serde_as_text, text, text_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Script {
    /// The form of the result
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// With a script: on a machine that has no Salt, install this version, such as 3007, by Salt's bootstrap script
    #[arg(long, value_name = "VERSION")]
    pub install_salt: Option<PlainWord>,
    /// Where machines download that script [default: its latest release on GitHub]
    #[arg(long, value_name = "URL", requires = "install_salt")]
    pub salt_bootstrap_url: Option<PlainWord>,
    /// With a script, for a pool token or a public one: the shell command that prints each machine's id.
    // A provisioner's grant names the id, so only `token create` has a flag for this.
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_command: Option<String>,
}

impl Script {
    pub fn check(&self) -> Result<()> {
        if self.format == Format::Token && self.install_salt.is_some() {
            let next = "Add --format cloud-init or --format shell.";
            return Err(Kind::Usage.because("usage", "a token alone installs nothing").next(next));
        }
        if self.id_command.as_deref().is_some_and(|command| !is_one_line(command)) {
            let cause = "the id command is empty, or has a line break or a control character";
            return Err(Kind::Usage.because("usage", cause).next("Give one line."));
        }
        Ok(())
    }
}

/// Whether a shell command can go into a script.
pub fn is_one_line(command: &str) -> bool {
    !command.trim().is_empty() && !command.contains(text::is_treacherous)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The token alone
    #[default]
    Token,
    /// User data that installs the agent, enrols, and checks that the minion signs in
    CloudInit,
    /// A script that does the same
    Shell,
}

/// Text that is one word between a shell's single quotes, and never an option.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PlainWord(String);

impl FromStr for PlainWord {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_graphic() && c != '\'');
        is_plain
            .then(|| Self(text.to_owned()))
            .ok_or("it must start with a letter or digit, and hold no space or quote")
    }
}

impl std::fmt::Display for PlainWord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(PlainWord);
text_schema!(PlainWord: "It starts with a letter or digit, and holds no space or quote");
