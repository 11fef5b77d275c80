//! The Salt runner, under real `salt-run`, an orchestration, a reactor and salt-api.

use std::net::TcpStream;

use saltward_tests::{Folder, Master, Process, Salt, Sandbox, Server, Site};
use saltward_tests::{files, fingerprint, free_port, public_key, run, strings, wait_until};
use serde_json::{Value, json};

fn site(salt: Salt, prepare: impl FnOnce(Master) -> Master) -> Site {
    let master = Master::new(&Sandbox::default(), salt);
    let mut server = Server::new(&master, "");
    let command = server.command("");
    let words =
        Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()).map(|it| it.to_str()));
    let runners = master.root.join("runners");
    files::write(&runners.join("saltward.py"), include_str!("../../packaging/salt/_runners/saltward.py"));
    master.configure(&format!("runner_dirs: [{runners:?}]\nsaltward: {}", json!({ "command": words })));
    let master = prepare(master);
    server.start();
    Site { server, master }
}

fn actor(site: &Site, id: &str) -> String {
    strings(&site.server.json(&format!("log {id}")), "actor").pop().unwrap()
}

on_salt!(salt_run_approves_in_its_callers_name: V3006, V3008);
fn salt_run_approves_in_its_callers_name(salt: Salt) {
    let site = site(salt, Master::with_folders);
    files::make_dir(&site.master.cache_dir().join("proc"));
    let salt_run = |words: &[&str]| {
        run(site.master.command("salt-run").env("SUDO_USER", "alice").arg("--out=json").args(words))
    };
    let key = fingerprint(&public_key(1));
    site.master.place(Folder::Pending, "007", &public_key(1));
    site.master.place(Folder::Pending, "7", &public_key(1));

    assert_eq!(
        strings(&salt_run(&["saltward.list", "0*", "state=pending"]).succeeds().json(), "id"),
        ["007"]
    );
    salt_run(&["saltward.approve", "7", &key]).exits(2).says("Quote it twice");
    salt_run(&["saltward.approve", "'007'", &key, "test=True"]).exits(2).says("no argument test");
    let refused = salt_run(&["saltward.approve", "'007'", "ab:cd:ef:01:23:45:67:89"]).exits(1);
    assert_eq!(
        (&refused.json()["error"]["code"], site.master.ids(Folder::Accepted)),
        (&json!("not-found"), vec![])
    );
    salt_run(&["saltward.approve", "'007'", &key, "reason=--dry-run; $(reboot)"]).succeeds();
    assert_eq!(
        (site.master.accepted("007"), actor(&site, "007")),
        (Some(key), "operator alice through Salt".into())
    );

    let folded = format!("public_key={}", public_key(2).trim().replace('\n', " "));
    salt_run(&["saltward.admit", "win1", &folded, "reason=4711"]).succeeds();
    assert_eq!(files::read(&site.master.folder(Folder::Accepted).join("win1")), public_key(2));

    site.server.run("protect 007").succeeds();
    site.master.place(Folder::Denied, "007", &public_key(3));
    let other = fingerprint(&public_key(3));
    for (call, left) in
        [(vec!["saltward.approve", "'007'", &other], Some(&other)), (vec!["saltward.retire", "'007'"], None)]
    {
        let before = site.master.accepted("007");
        let refused = salt_run(&call).exits(77).json();
        assert_eq!(refused["error"]["code"], "needs-yes");
        assert_eq!(refused["error"]["next"], "To go ahead all the same, add yes=True.");
        assert_eq!(site.master.accepted("007"), before);
        salt_run(&[&call[..], &["yes=True"]].concat()).succeeds();
        assert_eq!(site.master.accepted("007").as_ref(), left);
    }
    salt_run(&["saltward.restore", "'007'", "yes='False'"]).exits(2).says("must be True or False");
    salt_run(&["saltward.restore", "'007'", "yes=True"]).succeeds();
    salt_run(&["saltward.retire", "'007'", "yes=False"]).exits(77);
    salt_run(&["saltward.ban", "'007'"]).succeeds();
    assert_eq!(site.master.accepted("007"), None);

    let grant = salt_run(&["saltward.grant", "web1", "pool=web"]).succeeds().json();
    site.machine().with_key().enroll(grant["token"].as_str().unwrap(), "").outcome("accepted");
    assert_eq!(salt_run(&["saltward.show", "web1"]).succeeds().json()["keys"][0]["pool"], "web");
}

#[test]
fn salt_apis_users_an_orchestration_and_a_reactor_call_it() {
    let port = free_port();
    let site = site(Salt::V3008, |master| {
        let states = master.root.join("states");
        let admit = json!({ "admit": { "salt.runner": [{ "name": "saltward.admit" }, { "arg": ["win1", public_key(2)] }] } });
        files::write(&states.join("admit.sls"), &admit.to_string());
        files::write(&states.join("bad.sls"), "bad: {salt.runner: [{name: saltward.retire}, {arg: [7]}]}");
        files::write(
            &states.join("react.sls"),
            "gone:\n  runner.saltward.retire:\n    - args:\n      - id: win1\n      - 'yes': True\n",
        );
        master.configure(&format!(
            "file_roots: {{base: [{states:?}]}}\nreactor: [{{machine/gone: [{:?}]}}]\nnetapi_enable_clients: [runner]\n\
             rest_cherrypy: {{host: 127.0.0.1, port: {port}, disable_ssl: true}}\nsharedsecret: hush\n\
             external_auth: {{sharedsecret: {{fred: [{{'@runner': [saltward.approve]}}]}}}}",
            states.join("react.sls")
        ));
        master.started()
    });
    let _api = Process::daemon(
        &mut site.master.command("salt-api"),
        &site.master.sandbox.log(&site.master.root, "salt-api"),
    );
    wait_until("salt-api", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let call = |function: &str, arguments: Value| {
        let low = json!({
            "eauth": "sharedsecret", "username": "fred", "password": "hush", "client": "runner", "fun": function,
            "kwarg": arguments, "__user__": "root",
        });
        let mut curl = site.master.sandbox.command("curl");
        run(curl.args(["--silent", "--json", &low.to_string(), &format!("http://127.0.0.1:{port}/run")]))
            .succeeds()
    };
    site.master.place(Folder::Pending, "web1", &public_key(1));
    call("saltward.approve", json!({ "id": "web1", "fingerprint": fingerprint(&public_key(1)) }))
        .says("approved");
    call("saltward.retire", json!({ "id": "web1" }));
    assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(1))));
    assert_eq!(actor(&site, "web1"), "operator fred through Salt");

    site.master.run("salt-run state.orchestrate bad").exits(1);
    site.master.run("salt-run state.orchestrate admit").succeeds();
    assert_eq!(site.master.accepted("win1"), Some(fingerprint(&public_key(2))));
    assert_eq!(actor(&site, "win1"), format!("operator {} through Salt", site.master.user.name));
    site.server.run("protect win1").succeeds();
    site.master.run("salt-run event.send machine/gone").succeeds();
    site.server.wait_for_event("win1", "retired");
    assert_eq!(actor(&site, "win1"), "operator Reactor through Salt");
}
