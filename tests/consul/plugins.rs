//! A kubeconfig's other ways to sign in, and files and plugins that hang.

use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use saltward_tests::consul::{Lab, Realm};
use saltward_tests::{Site, files, run, wait_for, wait_until};
use serde_json::{Value, json};

fn sign_in_with(realm: &Realm, user: Value) {
    let mut config: Value = serde_json::from_str(&files::read(&realm.kubeconfig())).unwrap();
    config["users"][0]["user"] = user;
    files::write(&realm.kubeconfig(), &config.to_string());
}

fn exec(program: &Path) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": program, "interactiveMode": "IfAvailable",
        "args": ["argument"], "env": [{"name": "VARIABLE", "value": "value"}], "provideClusterInfo": true,
    }})
}

fn plugin(realm: &Realm, body: &str) -> PathBuf {
    let path = realm.sandbox.new_dir("plugin").join("get-token");
    files::write_script(&path, body);
    path
}

fn printing(status: Value) -> String {
    format!("printf %s '{}'", json!({"kind": "ExecCredential", "status": status}))
}

/// For the programs that this thread starts from now on.
fn keep_to_one_core() {
    let mut cores = CpuSet::new();
    cores.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &cores).unwrap();
}

/// A zombie has no command line.
fn wait_for_the_end_of(pid: &str) {
    wait_until("the plugin's child to end", || {
        std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty()
    });
}

#[test]
fn a_plugin_that_hangs_is_killed_and_reported_by_a_server_that_goes_on() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("hung-plugin");
    realm.resident("live");
    let orphan = realm.orphan("gone");
    let (jwt, pids, cured) =
        (lab.kubernetes.jwt("saltward"), realm.sandbox.path("pids"), realm.sandbox.path("cured"));
    let (pids_name, cured_name, answer) = (pids.display(), cured.display(), printing(json!({"token": jwt})));
    let script = format!(
        "echo {jwt} >&2; {answer}; [ -e {cured_name} ] && exit; sleep 1000 & echo $! >> {pids_name}; wait"
    );
    files::write(&pids, "");
    sign_in_with(&realm, exec(&plugin(&realm, &script)));
    let child = |nth| wait_for("the plugin", || files::read(&pids).lines().nth(nth).map(str::to_owned));

    keep_to_one_core();
    let mut site = Site::offline(&realm.settings("sweep-every = '1s'"));
    let first = child(0);
    site.server.stop();
    wait_for_the_end_of(&first);
    assert_eq!(files::count(&site.server.log_file(), "gave no answer"), 0);

    site.server.start();
    let second = child(1);
    files::write(&cured, "");
    site.enrolled("web1", "default");
    wait_until("the hang to be logged", || files::count(&site.server.log_file(), "gave no answer") > 0);
    let problem = site.server.problem("consul-sweep").unwrap().to_string();
    assert!(
        problem.contains("credential plugin") && problem.contains("get-token gave no answer"),
        "{problem}"
    );
    wait_for_the_end_of(&second);

    wait_until("the problem to go", || site.server.problem("consul-sweep").is_none());
    assert!(!lab.consul.accepts(&orphan));
    assert_eq!(files::count(&site.server.log_file(), &jwt), 0);
}

#[test]
fn files_that_hang_are_named_by_servers_that_go_on() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("hung-files");
    let pipe = realm.sandbox.path("pipe");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    sign_in_with(&realm, json!({"tokenFile": pipe}));

    keep_to_one_core();
    let sites = [
        format!("token-file = {pipe:?}"),
        format!("ca-file = {pipe:?}\naddress = 'https://127.0.0.1:{}'", lab.consul.tls_port),
        format!("auth-methods.hung-files.kubeconfig = {pipe:?}"),
        String::new(),
    ]
    .map(|extra| Site::offline(&realm.settings(&format!("sweep-every = '1s'\n{extra}"))));
    for mut site in sites {
        let problem = site.server.wait_for_problem("consul-sweep").to_string();
        assert!(problem.contains(pipe.to_str().unwrap()) && problem.contains("gave no answer"), "{problem}");
        site.server.stop();
    }
}

#[test]
fn at_a_terminal_a_plugin_may_ask_questions() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("terminal");
    let answer = printing(json!({"token": lab.kubernetes.jwt("saltward")}));
    sign_in_with(
        &realm,
        exec(&plugin(&realm, &format!("echo 'Code?' >&2; read -r code; [ $code = 42 ] && {answer}"))),
    );
    let sweep = realm.sweep(&realm.settings(""), "");
    let words =
        std::iter::once(sweep.get_program()).chain(sweep.get_args()).map(|word| word.to_str().unwrap());
    let mut terminal = realm.sandbox.command("sh");
    terminal.args(["-c", r#"echo 42 | script -qec "$0" /dev/null"#, &shlex::try_join(words).unwrap()]);
    run(&mut terminal).succeeds().says("Code?");
}

#[test]
fn each_way_to_sign_in_works_and_no_credential_is_quoted() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("sign-in");
    let (jwt, token_file) = (lab.kubernetes.jwt("saltward"), realm.sandbox.path("jwt"));
    files::write(&token_file, &format!("{jwt}\n"));
    let (certificate, key) = lab.kubernetes.client_certificate();
    let sweep = |user| {
        sign_in_with(&realm, user);
        let output = run(&mut realm.sweep(&realm.settings(""), "--log-level debug"));
        assert!(!output.mentions(&jwt) && !output.mentions("PRIVATE KEY"));
        output
    };
    let script = |body: &str| exec(&plugin(&realm, body));
    let checks =
        r#"set -e; [ "$1 $VARIABLE" = 'argument value' ]; echo "$KUBERNETES_EXEC_INFO" | grep -q https://"#;
    let gcloud = plugin(&realm, r#"printf '{"credential": {"access_token": "%s"}}' "$(cat "$1")""#);
    let gcp = json!({"cmd-path": gcloud, "cmd-args": token_file, "token-key": "{.credential.access_token}"});
    for user in [
        json!({"tokenFile": token_file}),
        script(&format!("{checks}; {}", printing(json!({"token": jwt})))),
        script(&format!("echo 'status: {{token: {jwt}}}'")),
        script(&printing(json!({"clientCertificateData": certificate, "clientKeyData": key}))),
        json!({"auth-provider": {"name": "oidc", "config": {"id-token": jwt}}}),
        json!({"auth-provider": {"name": "gcp", "config": gcp}}),
    ] {
        sweep(user).succeeds();
    }
    for (user, cause) in [
        (script(&format!("echo {jwt}; echo {jwt} >&2; exit 3")), "get-token failed (exit status: 3)"),
        (script(&format!("echo {jwt}")), "printed no valid credential"),
        (script(&format!("yes {jwt}")), "prints without end"),
        (script(&printing(json!({"token": format!("{jwt}\nx")}))), "a character that no token has"),
        (exec("/missing/get-token".as_ref()), "get-token cannot be run"),
    ] {
        sweep(user).fails(78).says(cause);
    }
}
