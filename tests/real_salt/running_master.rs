//! The running master is the authority on where its keys are, whatever its files say.

use std::path::{Path, PathBuf};

use saltward_tests::{
    Folder, Machine, Master, Salt, Sandbox, Server, Site, files, on_salt, run, wait_for, wait_until,
};

use crate::obstacles::ED25519;

const NO_PINGS: &str = "ping-interval = 'never'";

/// Copies the master's `pki_dir`, and names the copy in its config.
fn move_keys(master: &Master) -> PathBuf {
    let moved = master.root.join("srv/pki");
    files::make_dir(moved.parent().unwrap());
    run(master.sandbox.command("cp").arg("-aL").arg(master.pki_dir()).arg(&moved)).succeeds();
    files::write(&master.config_dir().join("master.d/moved.conf"), "pki_dir: /srv/pki\n");
    moved
}

fn accepted_in(pki_dir: &Path) -> Vec<String> {
    files::names(&pki_dir.join("minions"))
}

#[test]
fn salt_alone_lets_in_only_the_keys_of_a_new_pki_dir() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let moved = move_keys(&master);
    let master = master.started();
    for (id, pki_dir, gets_in) in [("new", moved, true), ("old", master.pki_dir(), false)] {
        let machine = Machine::new(&master).with_key();
        machine.minion.configure(&format!("id: {id}"));
        files::write(&pki_dir.join("minions").join(id), &machine.minion.key().public);
        assert_eq!(machine.minion.pillar().is_some(), gets_in, "{id}");
    }
}

on_salt!(a_new_pki_dir_is_followed_when_only_salt_restarts: V3006, V3008);
fn a_new_pki_dir_is_followed_when_only_salt_restarts(salt: Salt) {
    let mut site = Site::live(salt, NO_PINGS);
    let stolen = site.enrolled("stolen", "default");
    let grant = site.server.grant("web1");
    let moved = move_keys(&site.master);
    site.master.stop();
    site.master.start();

    // From the first moment, a ban either fails or takes effect.
    wait_until("the ban to be taken", || site.server.run("ban stolen").code == Some(0));
    assert_eq!(stolen.minion.pillar(), None);
    let web1 = site.machine().with_key();
    web1.enroll(&grant, "").outcome("accepted");
    assert!(web1.minion.pillar().is_some());
    assert_eq!(accepted_in(&moved), ["web1"]);
    assert_eq!(site.master.ids(Folder::Accepted), ["stolen"]);
    assert_eq!(site.server.problem("master-unknown"), None);
}

#[test]
fn an_edit_counts_only_once_the_master_has_started_with_it() {
    let mut site = Site::live(Salt::V3007, NO_PINGS);
    let moved = move_keys(&site.master);

    // With and without its memory of the master.
    for id in ["web1", "web2"] {
        site.server.stop();
        site.server.start();
        assert!(site.enrolled(id, "default").minion.pillar().is_some());
        files::remove(&site.server.state_dir().join("last-master.json"));
    }
    site.master.place(Folder::Pending, "web1", "");
    site.server.run("doctor").exits(1).says("minions_pre/web1");
    files::remove(&site.master.folder(Folder::Pending).join("web1"));

    // While the master is down, what it said last holds.
    site.server.stop();
    site.server.start();
    site.master.stop();
    site.server.stop();
    site.server.start();
    site.server.wait_for_problem("master-down");
    let web3 = site.enrolled("web3", "default");
    assert!(web3.minion.master_key_file().exists());
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2", "web3"]);
    assert_eq!(accepted_in(&moved), [""; 0]);
}

#[test]
fn a_master_that_was_built_with_another_state_folder_is_followed() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3006);
    let syspaths = master.with_own_salt().join("_syspaths.py");

    files::write(&syspaths, "LIB_STATE_DIR = '/var/lib/salt'\n");
    let pki_dir = master.root.join("var/lib/salt/pki/master");
    let site = Site::around(master.started(), NO_PINGS);

    let web1 = site.machine().with_key();
    web1.enroll(&site.server.grant("web1"), "").outcome("accepted");
    assert_eq!(accepted_in(&pki_dir), ["web1"]);
    assert_eq!(site.server.json("master key")["public_key"], files::read(&pki_dir.join("master.pub")));
    assert!(web1.minion.pillar().is_some());
}

#[test]
fn a_key_of_another_kind_than_the_running_masters_is_refused_whatever_its_files_say() {
    let master = Master::new(&Sandbox::default(), Salt::V3008_7).started();
    let link = master.pki_dir().join("master.pub");
    files::remove(&link);
    std::os::unix::fs::symlink("/nowhere/master.pub", link).unwrap();
    let site = Site::around(master, NO_PINGS);
    site.master.configure(ED25519);

    let make = "openssl genpkey -algorithm ed25519 | openssl pkey -pubout";
    let key = run(site.master.sandbox.command("sh").args(["-c", make])).succeeds().stdout;
    let file = site.master.sandbox.path("ed25519.pub");
    files::write(&file, &key);
    site.server.run(&format!("admit web1 --public-key {}", file.display())).fails(1).says("key-kind");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

/// Restarts the master with a key store that saltward cannot use. Returns the file that names it.
fn restart_with_mmap_store(site: &mut Site) -> PathBuf {
    let drop_in = site.master.config_dir().join("master.d/store.conf");
    files::write(&drop_in, "keys.cache_driver: mmap_key\n");
    site.master.stop();
    site.master.start();

    let names_the_cause =
        || site.server.problem("master-unknown").filter(|it| it.to_string().contains("mmap_key"));
    wait_for("status to name the cause", names_the_cause);
    drop_in
}

#[test]
fn no_key_is_changed_beside_a_master_whose_store_saltward_cannot_use() {
    let mut site = Site::live(Salt::V3008, NO_PINGS);
    site.enrolled("web1", "default");
    let grant = site.server.grant("web2");
    let drop_in = restart_with_mmap_store(&mut site);
    site.server.run("ban web1").fails(78).says("mmap_key");
    site.machine().with_key().enroll(&grant, "").fails(1).says("mmap_key");
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);

    files::remove(&drop_in);
    site.master.stop();
    site.master.start();
    wait_until("the problem to end", || site.server.problem("master-unknown").is_none());
    wait_until("the ban to be taken", || site.server.run("ban web1").code == Some(0));
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn an_answer_that_comes_while_the_writer_is_stuck_still_ends_the_doubt() {
    let mut site = Site::live(Salt::V3008, NO_PINGS);
    site.enrolled("web1", "default");
    let drop_in = restart_with_mmap_store(&mut site);

    let Site { server, master } = &mut site;
    let answers = server.state_dir().join("last-master.json");
    let cause = || _ = server.run("protect web1");
    server.while_the_writer_hangs(cause, || {
        server.wait_for_problem("stuck");
        files::remove(&drop_in);
        master.stop();
        master.start();
        wait_until("the master's answer", || !files::read(&answers).contains("mmap_key"));
    });
    wait_until("the ban to be taken", || server.run("ban web1").code == Some(0));
    assert_eq!(master.ids(Folder::Accepted), [""; 0]);
}

on_salt!(asking_leaves_one_runner_job_and_nothing_else: V3006, V3008_7);
fn asking_leaves_one_runner_job_and_nothing_else(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt).started();
    let bus = master.bus();
    let before = files::snapshot(&master.pki_dir());
    let mut server = Server::new(&master, NO_PINGS);
    server.start();
    // The same process is not asked twice.
    server.stop();
    server.start();
    server.run("doctor").succeeds();

    master.run("salt-run event.send end").succeeds();
    wait_until("the last event", || bus.tags().contains(&"end".into()));
    let tags = bus.tags();
    let kinds: Vec<_> = tags.iter().map(|tag| tag.replace(|c: char| c.is_ascii_digit(), "")).collect();
    assert_eq!(kinds[..4], ["salt/run//new", "salt/run//ret", "salt/run//new", "end"]);
    assert_eq!(files::snapshot(&master.pki_dir()), before);
}

#[test]
fn a_master_that_will_not_answer_is_named_and_its_key_is_given_to_nobody() {
    let master = Master::new(&Sandbox::default(), Salt::V3008);
    master.configure("renderer_blacklist: [jinja]");
    let site = Site::around(master.started(), NO_PINGS);
    site.server.wait_for_problem("master-unknown");

    let web1 = site.enrolled("web1", "default");
    assert!(!web1.minion.master_key_file().exists());
    site.assert_accepts("web1", &web1);
    site.server.run("doctor").exits(1).says("master-unknown");

    // It may have a new key, with which no minion could answer.
    site.server.wait_for_master_up();
    site.agentless("db1");
    wait_until("db1 to be unseen", || site.server.ids("--unseen-for 2s --match db1") == ["db1"]);
    site.server.run("prune --unseen-for 1s --yes").fails(69).says("has not shown which key it uses");
    assert_eq!(site.master.ids(Folder::Accepted), ["db1", "web1"]);
}

#[test]
fn a_public_key_file_that_the_master_does_not_sign_with_is_named_and_not_handed_out() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let file = master.pki_dir().join("master.pub");
    let used = files::read(&file);
    files::remove(&file);
    files::write(&file, &master.sandbox.key().public);
    let site = Site::around(master, NO_PINGS);

    site.server.wait_for_problem("master-key");
    site.server.run("doctor").exits(1).says("is not the key that the master signs with");
    let web1 = site.enrolled("web1", "default");
    assert_eq!(files::read(&web1.minion.master_key_file()), used);
    assert!(web1.minion.pillar().is_some());
}
