//! Scripts that install the agent and enrol with a token, made from the templates in `packaging/bootstrap`.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use saltward_base::text;
use saltward_proto::bootstrap::{Format, Script};
use saltward_proto::{Secret, Token};

macro_rules! packaged {
    ($($path:literal),* $(,)?) => {
        [$((concat!("@", $path, "@"), include_str!(concat!("../../../packaging/", $path)))),*]
    };
}

/// Each file, with the line that stands for it in a template.
const FILES: &[(&str, &str)] = &packaged![
    "bootstrap/cloud-init.yaml",
    "bootstrap/fetch-agent",
    "bootstrap/first-boot.sh",
    "bootstrap/install-salt.sh",
    "bootstrap/join",
    "bootstrap/prepare.sh",
    "bootstrap/saltward-fetch.service",
    "bootstrap/shell.sh",
    "systemd/agent-generator",
    "systemd/agent/salt-minion.service.d/saltward.conf",
    "systemd/agent/saltward-agent.service",
    "systemd/agent/saltward-gate-retry.service",
    "systemd/agent/saltward-gate.service",
];

const SALT_BOOTSTRAP_URL: &str =
    "https://github.com/saltstack/salt-bootstrap/releases/latest/download/bootstrap-salt.sh";

/// No value needs quoting: addresses and architectures are plain by construction, and an id
/// travels only inside the token's base64. Each command is one line of a here-document.
pub fn script(token: &Token, options: &Script, proof_command: Option<&str>) -> Option<Secret> {
    let template = match options.format {
        Format::Token => return None,
        Format::CloudInit => "@bootstrap/cloud-init.yaml@",
        Format::Shell => "@bootstrap/shell.sh@",
    };
    let [version, url] =
        [&options.install_salt, &options.salt_bootstrap_url].map(|it| it.as_ref().map(ToString::to_string));
    let servers: Vec<_> = token.contact.servers.iter().map(ToString::to_string).collect();
    let pins: Vec<_> =
        token.contact.pins.iter().map(|pin| format!("sha256//{}", BASE64.encode(pin.as_bytes()))).collect();
    let script = with_files(template, "", 0)
        .replace("@kind@", &text::name_of(&token.kind))
        .replace("@servers@", &servers.join(" "))
        .replace("@pins@", &pins.join(";"))
        .replace("@token@", token.encode().expose())
        .replace("@salt_version@", &version.unwrap_or_default())
        .replace("@salt_bootstrap_url@", url.as_deref().unwrap_or(SALT_BOOTSTRAP_URL));
    // These go in last and in one pass, so that a marker inside a command stays text.
    let with_command = |line: &str| match line.trim() {
        marker @ "@id_setting@" => {
            line.replace(marker, &setting("id-command", options.id_command.as_deref()))
        }
        marker @ "@proof_setting@" => line.replace(marker, &setting("proof-command", proof_command)),
        _ => line.to_owned(),
    };
    Some(script.split_inclusive('\n').map(with_command).collect::<String>().into())
}

/// A line of `agent.toml`. It is all printable ASCII, since YAML refuses some other characters.
fn setting(name: &str, value: Option<&str>) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    value
        .map(|value| format!("{name} = \"{}\"", value.chars().map(escape).collect::<String>()))
        .unwrap_or_default()
}

/// `template` is first a marker, then the script that it names, whose comments alone are kept.
fn with_files(template: &str, indent: &str, depth: usize) -> String {
    let expand = |line: &str| match FILES.iter().find(|(marker, _)| *marker == line.trim_start()) {
        Some((marker, file)) => {
            with_files(file, &format!("{indent}{}", line.trim_end_matches(marker)), depth + 1)
        }
        None if depth > 1 && line.trim_start().starts_with("# ") => String::new(),
        None if line.is_empty() => "\n".to_owned(),
        None => format!("{indent}{line}\n"),
    };
    template.lines().map(expand).collect()
}

#[cfg(test)]
mod tests {
    use saltward_proto::{Contact, KeyId, TokenKind};

    use super::*;

    fn grant_script(format: Format) -> String {
        let servers = ["salt", "[::1]:1"].map(|server| server.parse().unwrap()).into();
        let contact = Contact { servers, pins: vec![KeyId::of(b"")] };
        let id = "$(reboot)'".parse().ok();
        let token = Token { kind: TokenKind::Grant, contact, id, secret: Some(Secret::random()) };
        script(&token, &Script { format, ..Script::default() }, None).unwrap().expose().to_owned()
    }

    #[test]
    fn every_marker_is_filled_and_the_id_is_never_code() {
        let is_marker = |word: &str| word.starts_with('@') && word.ends_with('@');
        for script in [Format::Shell, Format::CloudInit].map(grant_script) {
            assert_eq!(script.split([' ', '\n', '\'']).find(|word| is_marker(word)), None);
            assert!(!script.contains("$(reboot)"));
            assert!(script.contains("servers='salt:4507 [::1]:1'"));
            assert!(script.contains("pins='sha256//47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"));
        }
    }

    #[test]
    fn user_data_leaves_the_usual_keys_free_and_fits_in_the_16_kib_that_ec2_allows() {
        let user_data = grant_script(Format::CloudInit);
        let keys = user_data.lines().filter(|line| line.starts_with(|c| c != ' ' && c != '#'));
        assert_eq!(
            keys.filter_map(|line| line.split(':').next()).collect::<Vec<_>>(),
            ["bootcmd", "merge_how", "random_seed"]
        );
        assert!(user_data.len() < 12 * 1024, "{} bytes leave too little for the user", user_data.len());
    }
}
