//! No file on the minion can stop its heartbeats. A named pipe stands for a dead mount.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use saltward_tests::{Machine, Site, files, wait_until};

/// In one step, so that the agent never finds the file missing.
fn hang(path: &Path) {
    let pipe = path.with_extension("pipe");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    fs::rename(&pipe, path).unwrap();
}

#[track_caller]
fn wait_for_warning(machine: &Machine) {
    wait_until("the warning", || files::count(&machine.agent_log(), "so it only heartbeats") > 0);
}

#[test]
fn heartbeats_go_on_whichever_file_hangs() {
    let site = Site::offline("");
    type FileOf = fn(&Machine) -> PathBuf;
    let paths: [(&str, FileOf); 5] = [
        ("config", |machine| machine.minion.config_dir().join("minion")),
        ("drop-in", |machine| machine.minion.config_dir().join("minion.d/saltward.conf")),
        ("key", |machine| machine.minion.pem_file()),
        ("master-key", |machine| machine.minion.master_key_file()),
        ("state", |machine| machine.state_dir().join("state.json")),
    ];
    let machines = paths.map(|(id, path)| {
        let machine = site.heartbeating(id, "default");
        hang(&path(&machine));
        (id, machine)
    });
    for (id, machine) in &machines {
        site.server.wait_for_heartbeats(id, 2);
        wait_for_warning(machine);
        site.server.wait_for_heartbeats(id, 1);
    }
}

#[test]
fn an_agent_that_starts_among_hung_files_and_a_held_lock_heartbeats_and_stops_when_told() {
    let site = Site::offline("");
    let mut machine = site.enrolled("web1", "default");
    let token_file = machine.root.join("consul.token");
    files::append(&machine.config_file(), &format!("consul-token-files = ['{}']\n", token_file.display()));
    hang(&token_file);
    hang(&machine.minion.config_dir().join("minion"));
    let state_folder = File::open(machine.state_dir()).unwrap();
    state_folder.lock().unwrap();

    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 2);
    kill(Pid::from_raw(machine.agent_pid().try_into().unwrap()), Signal::SIGTERM).unwrap();
    wait_until("the agent to end", || machine.agent_has_died());
}

#[test]
fn the_agent_repairs_again_once_the_file_answers() {
    let site = Site::offline("");
    let machine = site.heartbeating("web1", "default");
    let config = machine.minion.config_dir().join("minion");
    let text = files::read(&config);
    hang(&config);
    wait_for_warning(&machine);
    files::remove(&machine.minion.pub_file());

    let pipe = config.with_extension("old");
    fs::hard_link(&config, &pipe).unwrap();
    files::remove(&config);
    files::write(&config, &text);
    files::write(&pipe, &text);
    wait_until("the repair", || machine.minion.restarts() == 1);
    site.assert_accepts("web1", &machine);
}
