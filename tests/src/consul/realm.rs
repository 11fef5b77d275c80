//! One test's share of the servers: an auth method and a namespace of the same name.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use reqwest::Method;
use serde_json::{Value, json};

use super::api::{send, send_all};
use super::{Consul, Kubernetes};
use crate::{Sandbox, files, program, strings, wait_until, words};

/// Consul's Kubernetes client sends this many requests at once, and then five a second.
const BURST: usize = 10;

#[derive(Clone, Debug)]
pub struct Token {
    pub accessor: String,
    pub secret: String,
}

impl From<Value> for Token {
    fn from(reply: Value) -> Self {
        let [accessor, secret] =
            ["AccessorID", "SecretID"].map(|name| reply[name].as_str().unwrap().to_owned());
        Self { accessor, secret }
    }
}

pub struct Realm<'a> {
    pub consul: &'a Consul,
    pub kubernetes: &'a Kubernetes,
    pub name: String,
    pub sandbox: Sandbox,
    /// What is in [`Realm::token_file`] at first.
    pub own_token: Token,
    method: Value,
    web_jwt: String,
}

impl<'a> Realm<'a> {
    pub fn new(consul: &'a Consul, kubernetes: &'a Kubernetes, name: &str) -> Self {
        kubernetes.create_namespace(name);
        let config = json!({
            "Host": kubernetes.url(),
            "CACert": files::read(&kubernetes.ca_file()),
            "ServiceAccountJWT": kubernetes.jwt("consul"),
        });
        let method = json!({"Name": name, "Type": "kubernetes", "Config": config});
        consul.put("acl/auth-method", &method);
        for (account, kind) in [("web", "service"), ("saltward", "role")] {
            let selector = format!("serviceaccount.name=={account}");
            let rule =
                json!({"AuthMethod": name, "Selector": selector, "BindType": kind, "BindName": account});
            consul.put("acl/binding-rule", &rule);
        }
        let realm = Self {
            consul,
            kubernetes,
            name: name.to_owned(),
            sandbox: Sandbox::default(),
            own_token: consul.hand_made("saltward", Some("saltward")),
            method,
            web_jwt: kubernetes.jwt("web"),
        };
        files::write(&realm.token_file(), &format!("{}\n", realm.own_token.secret));
        files::write(&realm.kubeconfig(), &kubernetes.kubeconfig("saltward"));
        realm
    }

    pub fn token_file(&self) -> PathBuf {
        self.sandbox.path("consul.token")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.sandbox.path("kubeconfig")
    }

    /// `[consul]` with this auth method and no waiting. `extra` is TOML that adds to that table.
    pub fn settings(&self, extra: &str) -> String {
        let text = format!(
            "address = '{}'\ntoken-file = {:?}\nmin-age = '0s'\nconfirm-after = '0s'\nclock-margin = '0s'\n\
             [auth-methods.{name}]\nkubeconfig = {:?}\ncomponents.client = 'app={name},component=client'",
            self.consul.url(),
            self.token_file(),
            self.kubeconfig(),
            name = self.name,
        );
        let mut table: toml::Table = text.parse().unwrap();
        table.extend(extra.parse::<toml::Table>().unwrap());
        toml::Table::from_iter([("consul".to_owned(), table.into())]).to_string()
    }

    /// `saltward consul sweep` on a host that has these settings, and neither Salt nor a server.
    pub fn sweep(&self, settings: &str, arguments: &str) -> Command {
        let file = self.sandbox.new_dir("settings").join("server.toml");
        files::write(&file, settings);
        let mut command = self.sandbox.command(program("saltward"));
        command.args(words("--state-dir missing --salt-config-dir missing --config")).arg(file);
        command.args(["consul", "sweep"]).args(words(arguments));
        command
    }

    /// The metadata with which consul-k8s logs a pod in. Older versions send no uid.
    pub fn pod_metadata(&self, pod: &str, uid: Option<&str>) -> Value {
        let mut metadata = json!({"pod": format!("{}/{pod}", self.name)});
        if let Some(uid) = uid {
            metadata["pod-uid"] = uid.into();
        }
        metadata
    }

    /// The token of a pod that has since gone.
    pub fn orphan(&self, pod: &str) -> Token {
        let uid = self.kubernetes.create_pod(&self.name, pod, "");
        let token = self.log_in(self.pod_metadata(pod, Some(&uid)));
        self.kubernetes.remove_pod(&self.name, pod);
        token
    }

    /// The token of a pod that exists.
    pub fn resident(&self, pod: &str) -> Token {
        self.log_in(self.pod_metadata(pod, Some(&self.kubernetes.create_pod(&self.name, pod, ""))))
    }

    pub fn log_in(&self, metadata: Value) -> Token {
        self.log_in_all(&[metadata]).remove(0)
    }

    pub fn log_in_all(&self, metadata: &[Value]) -> Vec<Token> {
        self.log_in_with(&self.web_jwt, metadata)
    }

    pub fn log_in_with(&self, jwt: &str, metadata: &[Value]) -> Vec<Token> {
        let login = |metadata| {
            let body = json!({"AuthMethod": self.name, "BearerToken": jwt, "Meta": metadata});
            self.consul.api.anonymous(Method::POST, "/v1/acl/login").json(&body)
        };
        let mut tokens = Vec::new();
        for burst in metadata.chunks(BURST) {
            // Saving the method makes Consul start a new client, which has a new burst.
            self.consul.put(&format!("acl/auth-method/{}", self.name), &self.method);
            tokens.extend(send_all(burst.iter().map(login)).into_iter().map(Token::from));
        }
        tokens
    }

    /// The accessors of this auth method's tokens.
    pub fn accessors(&self) -> BTreeSet<String> {
        let path = format!("/v1/acl/tokens?consistent&authmethod={}", self.name);
        strings(&send(self.consul.api.admin(Method::GET, &path)), "AccessorID").into_iter().collect()
    }

    /// Kubernetes cuts times to the second, so only a pod made after this is plainly newer than the tokens so far.
    pub fn wait_for_the_next_second(&self) {
        let second = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let start = second();
        wait_until("the next second", || second() > start);
    }
}
