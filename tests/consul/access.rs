//! The ways in which a sweep finds Consul and Kubernetes, and signs in.

use std::io::ErrorKind;
use std::net::TcpListener;

use saltward_tests::consul::Lab;
use saltward_tests::{files, is_root, run, skip};

#[test]
fn consuls_usual_variables_work_over_mutual_tls() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("tls");
    let orphan = realm.orphan("gone");
    let settings =
        "[consul]\nmin-age = '0s'\nconfirm-after = '0s'\nauth-methods.tls.kubeconfig = 'kubeconfig'";
    let mut sweep = realm.sweep(settings, "--yes");
    sweep
        .env("CONSUL_HTTP_ADDR", format!("localhost:{}", lab.consul.tls_port))
        .env("CONSUL_HTTP_SSL", "true");
    sweep.env("CONSUL_HTTP_TOKEN", &realm.own_token.secret);
    sweep.env("CONSUL_CLIENT_CERT", lab.consul.dir.join("dc1-cli-consul-0.pem"));
    sweep.env("CONSUL_CLIENT_KEY", lab.consul.dir.join("dc1-cli-consul-0-key.pem"));

    run(sweep.env("CONSUL_CACERT", lab.kubernetes.ca_file())).fails(69).says("certificate").says("ca-file");
    assert!(lab.consul.accepts(&orphan));
    run(sweep.env("CONSUL_CACERT", lab.consul.dir.join("consul-agent-ca.pem"))).succeeds();
    assert!(!lab.consul.accepts(&orphan));
}

#[test]
fn of_the_two_token_variables_the_same_one_counts_as_in_consuls_own_client() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("variables");
    let (good, bad) = (realm.own_token.secret.as_str(), "unknown");
    let settings = "[consul]\nauth-methods.variables.kubeconfig = 'kubeconfig'";
    for (variable, file, codes) in [
        (bad, Some(good), [0, 0]),
        (good, Some(bad), [1, 77]),
        (good, Some(" \n"), [0, 0]),
        (good, None, [1, 78]),
    ] {
        match file {
            Some(text) => files::write(&realm.token_file(), text),
            None => files::remove(&realm.token_file()),
        }
        let commands = [lab.consul.command("acl token read -self"), realm.sweep(settings, "")];
        for (mut command, code) in commands.into_iter().zip(codes) {
            command.env("CONSUL_HTTP_ADDR", lab.consul.url()).env("CONSUL_HTTP_TOKEN", variable);
            run(command.env("CONSUL_HTTP_TOKEN_FILE", realm.token_file())).exits(code);
        }
    }
}

#[test]
fn inside_a_pod_the_service_account_is_enough() {
    let Some(lab) = Lab::shared() else { return };
    if !is_root() {
        return skip("only root can mount a service account where a pod has it");
    }
    let realm = lab.realm("inside");
    let orphan = realm.orphan("gone");
    let account = realm.sandbox.path("run/secrets/kubernetes.io/serviceaccount");
    files::write(&account.join("token"), &lab.kubernetes.jwt("saltward"));
    files::write(&account.join("ca.crt"), &files::read(&lab.kubernetes.ca_file()));
    files::write(&account.join("namespace"), "default");

    let sweep = realm.sweep(&realm.settings("auth-methods.inside.in-cluster = true"), "--yes");
    let mut pod = realm.sandbox.command("unshare");
    pod.args(["--mount", "sh", "-c", r#"mount -n --bind run /var/run && exec "$@""#, "pod"]);
    pod.arg(sweep.get_program()).args(sweep.get_args());
    pod.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", lab.kubernetes.port.to_string());
    run(&mut pod).succeeds();
    assert!(!lab.consul.accepts(&orphan));
}

#[test]
fn without_settings_nothing_is_contacted() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("unset");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();

    for settings in ["", "[consul.auth-methods.unset]"] {
        let mut sweep = realm.sweep(settings, "--yes");
        sweep
            .env("CONSUL_HTTP_ADDR", &address)
            .env("CONSUL_HTTP_TOKEN", "any")
            .env("KUBECONFIG", realm.kubeconfig());
        run(&mut sweep).fails(78).says("nothing to sweep");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
