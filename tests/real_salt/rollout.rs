//! The Salt state that rolls the agent out, run by real Salt. The scenario `rollout` has its units under systemd.

use std::path::{Path, PathBuf};

use saltward_tests::{Machine, Site, files, run};
use serde_json::Value;

const STATE: &str = include_str!("../../packaging/salt/saltward/init.sls");

/// Lays out the file server's folder, with the token's path moved into the machine's own folder.
fn serve_state(machine: &Machine) -> PathBuf {
    let folder = machine.root.join("srv/salt");
    let state = STATE.replace("/etc/saltward", machine.root.join("etc/saltward").to_str().unwrap());
    files::write(&folder.join("saltward/init.sls"), &state);
    machine.minion.configure(&format!("file_roots: {{base: [{}]}}", folder.display()));
    folder
}

fn call(site: &Site, machine: &Machine, bin: &Path, arguments: &[&str]) -> Value {
    let mut call = site.master.sandbox.command(site.master.venv.join("bin/salt-call"));
    call.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    call.arg("-c").arg(machine.minion.config_dir()).args(["--local", "--out=json"]).args(arguments);
    run(&mut call).succeeds().json()["local"].take()
}

#[test]
fn no_step_runs_on_a_minion_that_is_not_linux() {
    let site = Site::offline("");
    for kernel in ["Windows", "Darwin"] {
        let machine = site.agentless(kernel);
        serve_state(&machine);
        machine.minion.configure(&format!("grains: {{kernel: {kernel}}}"));

        // Rendered first, so that a fault cannot install anything on the machine that runs the test.
        let steps = call(&site, &machine, &machine.root, &["state.show_low_sls", "saltward"]);
        assert_eq!(saltward_tests::strings(&steps, "state"), ["test"], "{steps}");
        let results = call(&site, &machine, &machine.root, &["state.apply", "saltward"]);
        let result = results.as_object().unwrap().values().next().unwrap();
        assert_eq!(result["result"], true);
        assert!(result["name"].as_str().unwrap().contains("only on Linux"), "{result}");
    }
}

#[test]
fn after_the_servers_state_is_lost_a_new_public_token_enrols_the_agent_again() {
    let mut site = Site::offline("");
    let mut machine = site.agentless("old1");
    let key = machine.fingerprint();
    let token_file = serve_state(&machine).join("saltward.token");
    let bin = machine.root.join("bin");
    let agent = machine.command("");
    let words =
        std::iter::once(agent.get_program()).chain(agent.get_args()).map(|word| word.to_str().unwrap());
    files::write_script(
        &bin.join("saltward-agent"),
        &format!("exec {} \"$@\"", shlex::try_join(words).unwrap()),
    );
    // The step that enrols and those that it needs, as on a machine that has the agent's package.
    files::write(&machine.root.join("srv/salt/_modules/packaged.py"), PACKAGED);
    machine.minion.configure("providers: {pkg: packaged}");
    call(&site, &machine, &bin, &["saltutil.sync_modules"]);
    let enrol = |site: &Site, machine: &Machine| {
        files::write(&token_file, &site.server.token("--public"));
        let results = call(site, machine, &bin, &["state.sls_id", "saltward-enrolled", "saltward"]);
        results.as_object().unwrap().values().any(|result| result["changes"] != serde_json::json!({}))
    };

    assert!(enrol(&site, &machine));
    machine.start_agent();
    site.server.wait_for_heartbeats("old1", 1);

    site.server.kill();
    files::remove(&site.server.state_dir());
    site.server.start();
    assert!(enrol(&site, &machine));
    site.server.wait_for_heartbeats("old1", 1);
    assert_eq!(site.master.accepted("old1"), Some(key));
    assert_eq!(machine.minion.restarts(), 0);

    assert!(!enrol(&site, &machine), "applying it again changed something");
}

/// A package manager that says that every package is installed.
const PACKAGED: &str = "def version(name):\n    return '1'\n";
