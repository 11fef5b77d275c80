//! Asking a running master for its options.
//!
//! `salt-run` reads the config afresh, in a process of its own. A runner that is sent to the master's port starts
//! from one of its workers instead, with that worker's options. One job renders a template of all that saltward
//! reads. Nothing else is asked for, since the result passes over the bus and into the job cache.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use saltward_base::durable::Owner;
use saltward_base::{Kind, Result, text};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::{FILES, cannot_ask};
use crate::bus::Subscriber;
use crate::{MasterConfig, ports, user_name};

/// The options from which a [`MasterConfig`] is made, and those that bear on a sign-in.
const OPTIONS: &[&str] = &[
    "auto_accept",
    "autoreject_file",
    "autosign_file",
    "autosign_timeout",
    "cache",
    "cachedir",
    "cluster_id",
    "cluster_isolated_filesystem",
    "cluster_pki_dir",
    "encryption_algorithm",
    "fips_mode",
    "hash_type",
    "interface",
    "ipc_mode",
    "key_type",
    "keys.cache_driver",
    "loop_interval",
    "master_sign_key_name",
    "master_sign_pubkey",
    "max_minions",
    "memcache_expire_seconds",
    "minion_data_cache",
    "open_mode",
    "order_masters",
    "pillar.cache_driver",
    "pillar_cache",
    "pki_dir",
    "preserve_minion_cache",
    "publish_port",
    "publish_session",
    "ret_port",
    "rotate_aes_key",
    "signing_algorithm",
    "sock_dir",
    "tcp_master_pub_port",
    "tcp_master_pull_port",
    "transport",
];

/// How often a master is tried that has not opened its port yet, or whose cluster is not ready.
const RETRY: Duration = Duration::from_millis(500);

/// How long after its bus a starting master may open `ret_port`.
const PORT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub(super) struct Answer {
    /// Any minion can send an event with any tag, but it cannot know this.
    nonce: String,
    pub options: Map<String, Value>,
    pub id: Option<String>,
    pub release: Option<String>,
    pub python: Option<PathBuf>,
}

impl Answer {
    pub fn text(&self, option: &str) -> Option<&str> {
        self.options.get(option)?.as_str()
    }
}

pub(super) async fn ask(config: &MasterConfig) -> Result<Answer> {
    let lost = |error| cannot_ask(format_args!("its event bus cannot be read: {error}"));
    let mut bus = Subscriber::connect(&config.event_source).await.map_err(lost)?;
    let nonce = hex::encode(rand::random::<[u8; 16]>());
    let tag = format!("{}/ret", start_job(config, &template(&nonce)).await?);
    loop {
        let event = bus.next().await.map_err(lost)?;
        if event.tag == tag {
            let returned = event.field("return").unwrap_or_default();
            let answer = serde_json::from_str::<Answer>(returned).ok().filter(|answer| answer.nonce == nonce);
            // The last line of a traceback names the cause.
            let cause =
                text::excerpt(returned.trim_end().lines().last().unwrap_or("it rendered nothing"), 200);
            return answer.ok_or_else(|| cannot_ask(format_args!("the runner salt.cmd failed: {cause}")));
        }
    }
}

fn template(nonce: &str) -> String {
    let options: Vec<_> = OPTIONS.iter().map(|name| format!("'{name}': opts.get('{name}')")).collect();
    let fields = [
        format!("'nonce': '{nonce}'"),
        format!("'options': {{ {} }}", options.join(", ")),
        "'id': opts.id|string".into(),
        "'release': grains.get('saltversion')".into(),
        "'python': grains.get('pythonexecutable')".into(),
    ];
    format!("{{{{ {{ {} }}|tojson }}}}", fields.join(", "))
}

/// Returns the start of the tags of the job's events.
async fn start_job(config: &MasterConfig, template: &str) -> Result<String> {
    // With no `saltenv`, Jinja gets no file client, which would start the file server and its backends.
    let request = json!({
        "cmd": "runner",
        "key": local_key(config).await?,
        "fun": "salt.cmd",
        "kwarg": { "arg": ["slsutil.renderer"], "kwarg": { "string": template, "default_renderer": "jinja", "saltenv": "" } },
    });
    let port_due = Instant::now() + PORT_TIMEOUT;
    loop {
        let reply = match ports::request(config, &request).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && Instant::now() < port_due => {
                sleep(RETRY).await;
                continue;
            }
            reply => reply.map_err(cannot_ask)?,
        };
        if let Some(tag) = reply["tag"].as_str() {
            return Ok(tag.to_owned());
        }
        if reply["load"]["cluster_retry"].as_bool() != Some(true) {
            let cause = reply["error"]["message"].as_str().or(reply.as_str()).unwrap_or("no cause is given");
            return Err(cannot_ask(format_args!("it refused the question: {}", text::excerpt(cause, 200))));
        }
        sleep(RETRY).await;
    }
}

/// The secret by which the master knows commands of its own user.
async fn local_key(config: &MasterConfig) -> Result<String> {
    let config = config.clone();
    let read = move || {
        let user = match config.user {
            Some(user) => user,
            None => user_name(Owner::of(&config.cache_dir)?.uid),
        };
        let path = config.cache_dir.join(format!(".{user}_key"));
        text::read(&path)?.ok_or_else(|| text::no_such_file(Kind::Config, "master-unknown", &path))
    };
    FILES.run(read).await.map_err(|failure| cannot_ask(failure.message))
}
