//! A Consul server that keeps its data on disk, with ACLs on and everything denied by default.

use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, attempt, send};
use super::{Token, documented, installed, random_uuid};
use crate::{Process, Sandbox, files, free_port, run, wait_until, words};

pub struct Consul {
    daemon: Option<Process>,
    pub(super) api: Api,
    /// It holds `consul-agent-ca.pem`, and `dc1-cli-consul-0.pem` with its `-key.pem`.
    pub dir: PathBuf,
    /// Where it speaks TLS, to clients that have a certificate.
    pub tls_port: u16,
    sandbox: Sandbox,
}

impl Consul {
    /// It has the policy and role `saltward`, with the rights that the manual asks for.
    pub fn start(sandbox: &Sandbox) -> Self {
        let (dir, token) = (sandbox.new_dir("consul"), random_uuid());
        let [http, https, serf, rpc] = [(); 4].map(|()| free_port());
        let config = json!({
            "server": true, "bootstrap": true, "node_name": "lab", "data_dir": "data",
            "primary_datacenter": "dc1", "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1",
            "disable_update_check": true, "performance": {"raft_multiplier": 1},
            "ports": {"http": http, "https": https, "serf_lan": serf, "server": rpc, "serf_wan": -1, "dns": -1},
            "ca_file": "consul-agent-ca.pem", "verify_incoming_https": true,
            "cert_file": "dc1-server-consul-0.pem", "key_file": "dc1-server-consul-0-key.pem",
            "acl": {"enabled": true, "default_policy": "deny", "tokens": {"master": token, "agent": token}},
        });
        files::write(&dir.join("consul.json"), &config.to_string());
        let api = Api::new(format!("http://127.0.0.1:{http}"), token, "");
        let mut consul = Self { daemon: None, api, dir, tls_port: https, sandbox: sandbox.clone() };
        for line in ["tls ca create", "tls cert create -server", "tls cert create -cli"] {
            run(&mut consul.command(line)).succeeds();
        }
        consul.restart();
        consul.put("acl/policy", &json!({"Name": "saltward", "Rules": documented("hcl")}));
        consul.put("acl/role", &json!({"Name": "saltward", "Policies": [{"Name": "saltward"}]}));
        consul
    }

    /// Consul's own command line, with every right.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(installed("consul"));
        command.env("CONSUL_HTTP_ADDR", self.url()).env("CONSUL_HTTP_TOKEN", &self.api.admin_token);
        command.current_dir(&self.dir).args(words(line));
        command
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let log = self.sandbox.log(&self.dir, "consul");
        let mut daemon = Process::daemon(&mut self.command("agent -config-file consul.json"), &log);
        wait_until("Consul's ACLs to work", || {
            assert!(daemon.is_running(), "consul exited:\n{}", files::read(&log));
            attempt(self.api.admin(Method::GET, "/v1/acl/tokens?consistent")).is_ok()
        });
        self.daemon = Some(daemon);
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().expect("a running Consul").pid()
    }

    pub fn admin_token(&self) -> &str {
        &self.api.admin_token
    }

    pub fn url(&self) -> &str {
        &self.api.url
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        send(self.api.admin(Method::PUT, &format!("/v1/{path}")).json(body))
    }

    /// A token that no login made, with the rights in `policy` if that names one.
    pub fn hand_made(&self, description: &str, policy: Option<&str>) -> Token {
        let policies: Vec<_> = policy.iter().map(|name| json!({"Name": name})).collect();
        Token::from(self.put("acl/token", &json!({"Description": description, "Policies": policies})))
    }

    pub fn revoke(&self, token: &Token) {
        send(self.api.admin(Method::DELETE, &format!("/v1/acl/token/{}", token.accessor)));
    }

    /// Whether Consul still takes this token's secret.
    #[track_caller]
    pub fn accepts(&self, token: &Token) -> bool {
        match attempt(self.api.anonymous(Method::GET, "/v1/acl/token/self").bearer_auth(&token.secret)) {
            Ok(found) => found["AccessorID"] == token.accessor,
            Err(refusal) if refusal.contains("ACL not found") => false,
            Err(error) => panic!("{error}"),
        }
    }
}
