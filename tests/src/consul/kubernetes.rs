//! A Kubernetes API server. There is no kubelet, so its pods stay pending, which is enough.

use std::path::PathBuf;
use std::process::Command;

use reqwest::{Method, RequestBuilder};
use serde_json::json;

use super::api::{Api, attempt, send, send_all};
use super::{documented, installed, random_uuid};
use crate::{Key, Process, Sandbox, files, free_port, run, wait_for, wait_until, words};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// What Consul needs in order to check a login.
const REVIEWER: &str = "metadata: {name: consul}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [''], resources: [serviceaccounts], verbs: [get]}";

/// The arguments of openssl for a certificate that is its own authority.
const CLIENT_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -subj /CN=system:serviceaccount:default:saltward -keyout client.key -out client.crt";

pub struct Etcd {
    _daemon: Process,
    url: String,
    sandbox: Sandbox,
}

impl Etcd {
    pub fn start(sandbox: &Sandbox) -> Self {
        let dir = sandbox.new_dir("etcd");
        let [url, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut command = sandbox.command(installed("etcd"));
        command.current_dir(&dir).args(words(&format!(
            "--data-dir data --unsafe-no-fsync --listen-client-urls {url} --advertise-client-urls {url} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )));
        Self {
            _daemon: Process::daemon(&mut command, &sandbox.log(&dir, "etcd")),
            url,
            sandbox: sandbox.clone(),
        }
    }
}

pub struct Kubernetes {
    daemon: Option<Process>,
    command: Command,
    log: PathBuf,
    api: Api,
    dir: PathBuf,
    pub port: u16,
}

impl Kubernetes {
    /// A cluster with no pods. Its accounts are `consul`, `saltward` as the manual has it, and `web`.
    pub fn start(etcd: &Etcd) -> Self {
        Self::start_with_issuer(etcd, None)
    }

    /// Its tokens name `issuer`, or else its own address.
    pub fn start_with_issuer(etcd: &Etcd, issuer: Option<&str>) -> Self {
        let (sandbox, port, token) = (&etcd.sandbox, free_port(), random_uuid());
        let (dir, url) = (sandbox.new_dir("kubernetes"), format!("https://127.0.0.1:{port}"));
        let issuer = issuer.unwrap_or(&url);
        files::write(&dir.join("tokens.csv"), &format!("{token},admin,admin,system:masters\n"));
        let key = sandbox.key();
        ["accounts.key", "signing.key"].iter().for_each(|name| files::write(&dir.join(name), &key.private));
        run(sandbox.command("openssl").args(words(CLIENT_CERTIFICATE)).current_dir(&dir)).succeeds();
        let mut command = sandbox.command(installed("kube-apiserver"));
        command.current_dir(&dir).args(words(&format!(
            "--etcd-servers {} --etcd-prefix /{port} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --secure-port {port} --cert-dir . --endpoint-reconciler-type none --token-auth-file tokens.csv \
             --authorization-mode RBAC --service-account-issuer {issuer} --service-account-key-file accounts.key \
             --service-account-signing-key-file signing.key --service-cluster-ip-range 10.96.0.0/24 \
             --disable-admission-plugins ServiceAccount --client-ca-file client.crt",
            etcd.url
        )));
        let log = sandbox.log(&dir, "apiserver");
        let mut daemon = Process::daemon(&mut command, &log);
        let api = wait_for("the API server to be ready", || {
            assert!(daemon.is_running(), "kube-apiserver exited:\n{}", files::read(&log));
            // It writes its key after its certificate.
            let certificate =
                dir.join("apiserver.key").exists().then(|| files::read(&dir.join("apiserver.crt")))?;
            let api = Api::new(url.clone(), token.clone(), &certificate);
            let answers = |path| attempt(api.admin(Method::GET, path)).is_ok();
            (answers("/readyz") && answers("/api/v1/namespaces/default")).then_some(api)
        });
        let cluster = Self { daemon: Some(daemon), command, log, api, dir, port };
        cluster.create_accounts();
        cluster
    }

    fn create_accounts(&self) {
        for name in ["consul", "saltward", "web"] {
            send(
                self.create(
                    "/api/v1/namespaces/default/serviceaccounts",
                    format!("metadata: {{name: {name}}}"),
                ),
            );
        }
        for (name, role) in [("consul", REVIEWER), ("saltward", documented("yaml"))] {
            let binding = format!(
                "metadata: {{name: {name}}}\nroleRef: {{kind: ClusterRole, name: {name}}}\n\
                 subjects: [{{kind: ServiceAccount, namespace: default, name: {name}}}]"
            );
            send(self.create(&format!("{RBAC}/clusterroles"), role.to_owned()));
            send(self.create(&format!("{RBAC}/clusterrolebindings"), binding));
        }
        let jwt = self.jwt("saltward");
        wait_until("the roles to take effect", || {
            attempt(self.api.anonymous(Method::GET, "/api/v1/pods").bearer_auth(&jwt)).is_ok()
        });
    }

    fn create(&self, path: &str, yaml: String) -> RequestBuilder {
        self.api.admin(Method::POST, path).header("Content-Type", "application/yaml").body(yaml)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts again with `key` signing its tokens. Those of the old key stay valid.
    pub fn rotate_to(&mut self, key: &Key) {
        self.kill();
        files::append(&self.dir.join("accounts.key"), &key.private);
        files::write(&self.dir.join("signing.key"), &key.private);
        self.daemon = Some(Process::daemon(&mut self.command, &self.log));
        wait_until("the API server to be ready", || attempt(self.api.admin(Method::GET, "/readyz")).is_ok());
    }

    /// The private half only.
    pub fn signing_key(&self) -> Key {
        Key { private: files::read(&self.dir.join("signing.key")), public: String::new() }
    }

    /// Lets anyone fetch its public keys.
    pub fn publish_keys(&self) {
        let binding = "metadata: {name: keys}
roleRef: {kind: ClusterRole, name: 'system:service-account-issuer-discovery'}
subjects: [{kind: Group, name: 'system:unauthenticated'}]";
        send(self.create(&format!("{RBAC}/clusterrolebindings"), binding.into()));
        wait_until("the keys to be public", || {
            attempt(self.api.anonymous(Method::GET, "/openid/v1/jwks")).is_ok()
        });
    }

    /// Makes a pod with an account of its own. Returns its uid, and a command that prints the pod's token for
    /// `$SALTWARD_AUDIENCE`, by the request that a kubelet makes.
    pub fn pod_with_account(&self, namespace: &str, name: &str) -> (String, String) {
        let path = format!("/api/v1/namespaces/{namespace}");
        attempt(self.create(&format!("{path}/serviceaccounts"), "metadata: {name: minion}".into())).ok();
        let spec = "spec: {serviceAccountName: minion, containers: [{name: main, image: never-pulled}]}";
        let pod = send(self.create(&format!("{path}/pods"), format!("metadata: {{name: {name}}}\n{spec}")));
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let request = format!(
            "spec: {{audiences: [$SALTWARD_AUDIENCE], boundObjectRef: {{kind: Pod, apiVersion: v1, name: {name}, uid: {uid}}}}}"
        );
        let command = format!(
            "reply=$(curl -sSf --cacert {} --oauth2-bearer {} -H 'Content-Type: application/yaml' -d \"{request}\" \
             {}{path}/serviceaccounts/minion/token) && echo \"$reply\" | jq -r .status.token",
            self.ca_file().display(),
            self.api.admin_token,
            self.url()
        );
        (uid.to_owned(), command)
    }

    pub fn url(&self) -> &str {
        &self.api.url
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.join("apiserver.crt")
    }

    /// A certificate that signs in as `saltward`, and its key.
    pub fn client_certificate(&self) -> (String, String) {
        (files::read(&self.dir.join("client.crt")), files::read(&self.dir.join("client.key")))
    }

    pub fn jwt(&self, account: &str) -> String {
        let path = format!("/api/v1/namespaces/default/serviceaccounts/{account}/token");
        let reply = send(self.create(&path, "spec: {expirationSeconds: 86400}".into()));
        reply["status"]["token"].as_str().unwrap().to_owned()
    }

    /// The text of a kubeconfig that signs in as `account`.
    pub fn kubeconfig(&self, account: &str) -> String {
        let config = json!({
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": account}}],
            "clusters": [{"name": "lab", "cluster": {"server": self.url(), "certificate-authority": self.ca_file()}}],
            "users": [{"name": account, "user": {"token": self.jwt(account)}}],
        });
        format!("{config:#}")
    }

    pub fn create_namespace(&self, name: &str) {
        send(self.create("/api/v1/namespaces", format!("metadata: {{name: {name}}}")));
    }

    /// Returns its uid. `labels` is the inside of a YAML map.
    pub fn create_pod(&self, namespace: &str, name: &str, labels: &str) -> String {
        self.create_pods(namespace, &[name.to_owned()], labels).remove(0)
    }

    pub fn create_pods(&self, namespace: &str, names: &[String], labels: &str) -> Vec<String> {
        // With a node, a deleted pod waits for a kubelet to confirm that it has stopped.
        let spec = "spec: {nodeName: node, containers: [{name: main, image: never-pulled}]}";
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let create =
            |name| self.create(&path, format!("metadata: {{name: {name}, labels: {{{labels}}}}}\n{spec}"));
        let pods = names.chunks(8).flat_map(|names| send_all(names.iter().map(create)));
        pods.map(|pod| pod["metadata"]["uid"].as_str().unwrap().to_owned()).collect()
    }

    /// Leaves the pod terminating for ever.
    pub fn terminate_pod(&self, namespace: &str, name: &str) {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        send(self.api.admin(Method::DELETE, &path));
        assert!(send(self.api.admin(Method::GET, &path))["metadata"]["deletionTimestamp"].is_string());
    }

    pub fn remove_pod(&self, namespace: &str, name: &str) {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0");
        send(self.api.admin(Method::DELETE, &path));
    }
}
