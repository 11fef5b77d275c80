//! Turning each of a kubeconfig's ways to sign in into a plain token or certificate.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use jsonpath_rust::JsonPath;
use kube::config::{AuthInfo, AuthProviderConfig, ExecConfig, ExecInteractiveMode};
use saltward_base::{Failure, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::plugin::{self, Interaction};
use crate::endpoint::{bad_config, could_be_secret, read_file};
use crate::errand::reading;

/// A cached token that ends sooner than this is not used.
const SHORTEST_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Leaves nothing in `user` that kube would run, or read twice. The order is kube's own.
pub(super) async fn resolve(user: &mut AuthInfo, interaction: Interaction) -> Result<()> {
    let token = match (user.auth_provider.take(), user.token.take(), user.token_file.take(), user.exec.take())
    {
        (Some(provider), ..) => {
            user.password = None;
            from_provider(&provider).await?
        }
        _ if user.username.is_some() && user.password.is_some() => return Ok(()),
        (_, Some(token), ..) => secrecy::ExposeSecret::expose_secret(&token).to_owned(),
        (_, _, Some(path), _) => reading(path.clone(), move || read_file(path.as_ref())).await?,
        (.., Some(exec)) => match from_exec(&exec, interaction).await? {
            Issued { client_certificate_data: Some(certificate), client_key_data: Some(key), .. }
                if !key.is_empty() =>
            {
                user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
                user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
                return Ok(());
            }
            Issued { token: Some(token), .. } => token,
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    match token.trim() {
        "" => {}
        // kube panics at a token that cannot be a header.
        token if !could_be_secret(token) => {
            return Err(bad_config("its token holds a character that no token has"));
        }
        token => user.token = Some(token.into()),
    }
    Ok(())
}

async fn from_exec(exec: &ExecConfig, interaction: Interaction) -> Result<Issued> {
    let program = exec.command.as_ref().ok_or_else(|| bad_config("its credential plugin has no command"))?;
    let interaction = match exec.interactive_mode {
        Some(ExecInteractiveMode::Never) => Interaction::Never,
        _ => interaction,
    };
    let mut spec = json!({"interactive": interaction == Interaction::Terminal});
    if let Some(cluster) = &exec.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({"kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec});
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten());
    command.envs(exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    // kubectl takes YAML as well as JSON.
    let printed = serde_saphyr::from_slice::<ExecCredential>(&plugin::run(command, interaction).await?);
    printed.map(|credential| credential.status).map_err(|_| no_credential())
}

async fn from_provider(provider: &AuthProviderConfig) -> Result<String> {
    match (provider.name.as_str(), provider.config.get("id-token")) {
        ("oidc" | "gcp", Some(token)) => Ok(token.clone()),
        ("oidc", None) => Err(bad_config("its auth-provider oidc has no id-token")),
        ("gcp", None) => from_gcp(&provider.config).await,
        (name, _) => Err(bad_config(format_args!("its auth-provider {name} is not supported"))
            .next("Use a credential plugin, under exec.")),
    }
}

async fn from_gcp(config: &HashMap<String, String>) -> Result<String> {
    let expiry = config.get("expiry").and_then(|time| time.parse::<Timestamp>().ok());
    let is_fresh = expiry.is_some_and(|expiry| expiry.duration_since(Timestamp::now()) > SHORTEST_LIFETIME);
    if let Some(token) = config.get("access-token").filter(|_| is_fresh) {
        return Ok(token.clone());
    }
    let program =
        config.get("cmd-path").ok_or_else(|| bad_config("its auth-provider gcp has no cmd-path"))?;
    let words = |name| config.get(name).into_iter().flat_map(|line| line.split_whitespace());
    let mut command = Command::new(program);
    command.args(words("cmd-args"));
    for name in words("cmd-drop-env") {
        command.env_remove(name);
    }
    let printed = plugin::run(command, Interaction::Never).await?;
    let token = match config.get("token-key") {
        Some(path) => serde_json::from_slice(&printed).ok().and_then(|json| text_at(&json, path)),
        None => String::from_utf8(printed).ok(),
    };
    token.ok_or_else(no_credential)
}

/// `path` is like `{.credential.access_token}`.
fn text_at(json: &Value, path: &str) -> Option<String> {
    let path = path.trim_matches(['"', '{', '}']).trim_start_matches('$');
    let root = if path.starts_with(['.', '[']) { "$" } else { "$." };
    Some(json.query(&format!("{root}{path}")).ok()?.first()?.as_str()?.to_owned())
}

/// A parser's report would quote the output.
fn no_credential() -> Failure {
    bad_config("its credential plugin printed no valid credential")
}
