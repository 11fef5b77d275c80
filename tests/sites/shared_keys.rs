//! Syndics, proxies and second minions, which use one key file or one key together.

use std::os::unix::fs::{MetadataExt, chown, symlink};

use saltward_tests::{
    Folder, Machine, Master, Process, Salt, Sandbox, Site, files, is_root, skip, strings, wait_until,
};

use crate::{still_signs_in, working_without_saltward};

/// A master of masters, with the syndic `mid` and the minion `leaf` below that.
struct Tree {
    syndic: Option<Process>,
    _leaf: Machine,
    /// The syndic's host.
    mid: Machine,
    _lower: Master,
    site: Site,
}

impl Tree {
    /// The syndic is connected, has passed on nothing, and is unknown to the server, which started after it.
    fn grow(salt: Salt, settings: &str) -> Self {
        let top = Master::new(&Sandbox::default(), salt);
        top.configure("order_masters: True\nsyndic_wait: 1");
        let mut site = Site::around(top.started(), settings);
        site.server.stop();
        let mid = site.agentless("mid");
        let lower = Master::new(&site.master.sandbox, salt);
        lower.configure(&format!(
            "auto_accept: True\nsyndic_master: 127.0.0.1\nsyndic_master_port: {}",
            site.master.ret_port
        ));
        std::fs::copy(lower.config_dir().join("master"), mid.minion.config_dir().join("master")).unwrap();
        let lower = lower.started();
        let mut leaf = Machine::new(&lower).with_key();
        leaf.minion.configure("id: leaf");
        leaf.minion.sign_in();

        let mut tree = Self { syndic: None, _leaf: leaf, mid, _lower: lower, site };
        tree.start_syndic();
        tree.site.server.start();
        tree
    }

    fn start_syndic(&mut self) {
        let log = self.site.master.sandbox.log(&self.mid.root, "salt-syndic");
        let connections = || files::count(&log, "Syndic successfully connected");
        let before = connections();
        self.syndic = None;
        self.syndic = Some(self.mid.minion.daemon("salt-syndic -l info"));
        wait_until("the syndic to connect", || connections() > before);
    }
}

on_salt!(a_syndic_that_answers_no_ping_is_neither_pruned_nor_retired: V3006, V3007);
fn a_syndic_that_answers_no_ping_is_neither_pruned_nor_retired(salt: Salt) {
    let tree = Tree::grow(salt, "ping-timeout = '10s'\n[pools.default]\nretire-after = '3s'");
    let (site, dead) = (&tree.site, tree.site.key());
    site.master.place(Folder::Accepted, "dead", &dead.public);
    wait_until("the dead key to be pruned", || {
        site.server.run("prune --unseen-for 3s --yes").succeeds();
        site.master.accepted("dead").is_none()
    });
    site.assert_accepts("mid", &tree.mid);
    assert!(site.server.has_flag("mid", "protected"));

    // Nor does the timer take it, once it has an agent that is silent, or after Salt has forgotten it.
    tree.mid.enroll(&site.server.token("--public"), "").outcome("adopted");
    files::remove(&site.master.cache_dir().join("syndics/mid"));
    site.enrolled("control", "default");
    site.server.wait_for_state("control", "retired");
    site.assert_accepts("mid", &tree.mid);
    site.master.wait_for_ping("leaf");
}

#[test]
fn a_syndics_key_is_rotated_only_if_the_syndic_will_follow() {
    let mut tree = Tree::grow(Salt::V3006, "");
    tree.mid.enroll(&tree.site.server.token("--public"), "").outcome("adopted");
    let key = tree.mid.minion.key();
    tree.mid.run("rotate").fails(78).says("restart-syndic");
    assert_eq!(tree.mid.minion.key(), key);

    let asked = tree.mid.root.join("restart-syndic");
    files::append(&tree.mid.config_file(), &format!("restart-syndic = ['touch', '{}']\n", asked.display()));
    tree.mid.run("rotate").succeeds();
    assert!(asked.exists());
    tree.start_syndic();
    tree.site.assert_accepts("mid", &tree.mid);
    tree.site.master.wait_for_ping("leaf");

    // With the server beside the lower master, the upper one would go on expecting the old key.
    files::write(&tree.mid.minion.pki_dir().join("syndic_master.pub"), &tree.site.key().public);
    tree.mid.run("rotate --force").fails(78).says("would not learn");
}

on_salt!(the_proxies_of_one_host_are_approved_and_left_alone: V3006, V3007);
fn the_proxies_of_one_host_are_approved_and_left_alone(salt: Salt) {
    let site = Site::live(salt, "");
    let (host, pillar) = (site.machine(), site.master.root.join("pillar"));
    files::write(&pillar.join("top.sls"), "base: {'rtr*': [dummy]}");
    files::write(&pillar.join("dummy.sls"), "proxy: {proxytype: dummy}");
    let Site { server, mut master } = site;
    master.stop();
    master.configure(&format!("pillar_roots: {{base: [{}]}}", pillar.display()));
    let site = Site { server, master: master.started() };
    std::fs::copy(host.minion.config_dir().join("minion"), host.minion.config_dir().join("proxy")).unwrap();
    let mut proxies = ["rtr1", "rtr2"].map(|id| {
        let proxy = host.minion.daemon(&format!("salt-proxy --disable-keepalive --proxyid {id}"));
        site.server.wait_for_state(id, "pending");
        site.server.run("doctor").succeeds();
        site.server.run(&format!("approve {id}")).succeeds();
        site.master.wait_for_ping(id);
        Some(proxy)
    });
    assert_eq!(site.master.accepted("rtr1"), site.master.accepted("rtr2"));
    site.server.run("doctor").succeeds();
    assert_eq!(site.server.problem("shared-key"), None);
    assert_eq!(strings(&site.server.json("show rtr2")["problems"], "code"), [""; 0]);

    // Whether the proxy runs or not.
    proxies[1] = None;
    for id in ["rtr1", "rtr2"] {
        host.enroll(&site.server.grant(id), "").fails(78).says("proxy");
    }
    assert!(!host.minion.pem_file().exists());
    site.master.wait_for_ping("rtr1");
}

#[test]
fn a_key_that_a_minion_has_is_not_approved_for_a_second_id() {
    let site = Site::offline("");
    let web1 = site.enrolled("web1", "default");
    site.master.place(Folder::Pending, "other", &web1.minion.key().public);
    site.server.run("approve other").fails(77).says("web1");

    let baked = site.key().public;
    ["master", "minion"].iter().for_each(|id| site.master.place(Folder::Denied, id, &baked));
    site.server.run("approve master").succeeds();
    site.server.run("approve minion").fails(77).says("accepted already");
}

#[test]
fn a_key_file_is_not_changed_under_a_second_minion() {
    let site = Site::live(Salt::V3008, "");
    let mut first = working_without_saltward(&site, "web1");
    let second = first.root.join("etc/salt2");
    let config = files::read(&first.minion.config_dir().join("minion")).replace("web1", "web2");
    files::write(&second.join("minion"), &config);
    files::write(&second.join("minion.d/own.conf"), &format!("id: web2\npidfile: {:?}", second.join("pid")));
    let key = first.minion.key();
    first.enroll(&site.server.token("--public"), "").outcome("adopted");
    first.run("rotate --force").fails(78).says("salt2");
    let running = first.minion.daemon(&format!("salt-minion --disable-keepalive -c {}", second.display()));
    site.server.wait_for_state("web2", "pending");
    first.run("seal").fails(78).says("salt2");
    drop(running);
    files::remove(&site.master.folder(Folder::Pending).join("web2"));

    // The second minion's own agent would need a key of its own, and must not make it in the first's folder.
    let agent = |line: &str| {
        let mut command = site.master.sandbox.command(saltward_tests::program("saltward-agent"));
        command.arg("--state-dir").arg(first.root.join("agent2")).arg("--salt-config-dir").arg(&second);
        command.arg("--config").arg(first.config_file()).env("SALTWARD_TOKEN", site.server.grant("web2"));
        saltward_tests::run(command.arg(line))
    };
    agent("enroll").fails(78).says("pki_dir");
    assert_eq!(first.minion.key(), key);

    files::append(&second.join("minion"), "pki_dir: /second\n");
    agent("enroll").succeeds();
    first.run("rotate").succeeds();
    assert_ne!(site.master.accepted("web1"), site.master.accepted("web2"));
    still_signs_in(&site, &mut first, "web1");
}

#[test]
fn agents_with_one_key_file_find_each_others_stopped_minion_wherever_its_config_is() {
    let site = Site::offline("");
    let (first, second) = (site.machine().with_key(), site.machine());
    let shared = second.minion.pki_dir();
    files::make_dir(shared.parent().unwrap());
    symlink(first.minion.pki_dir(), &shared).unwrap();
    let key = first.minion.key();
    for (machine, id) in [(&first, "web1"), (&second, "web2")] {
        machine.minion.configure(&format!("id: {id}"));
        site.master.place(Folder::Accepted, id, &key.public);
        machine.enroll(&site.server.token("--public"), "").outcome("adopted");
    }
    for (machine, other) in [(&first, &second), (&second, &first)] {
        machine.run("rotate --force").fails(78).says(other.minion.config_dir().to_str().unwrap());
    }
    assert_eq!(first.minion.key(), key);

    // An image is sealed with all its minions stopped.
    first.run("seal").succeeds().says("loses its key too");
    assert!(!second.minion.pem_file().exists());
}

#[test]
fn whoever_could_read_the_old_key_can_read_the_new() {
    if !is_root() {
        return skip("it needs root");
    }
    let site = Site::offline("");
    let machine = site.enrolled("mid", "default");
    let pem = machine.minion.pem_file();
    // As a syndic that runs as the master's user has it, and as `permissive_pki_access` does.
    for (uid, gid, mode) in [(65_534, 65_534, 0o400), (0, 65_534, 0o440), (0, 0, 0o400)] {
        chown(&pem, Some(uid), Some(gid)).unwrap();
        files::set_mode(&pem, mode);
        machine.run("rotate").succeeds();
        let file = pem.metadata().unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (uid, gid, mode));
    }
}

#[test]
fn a_minion_that_is_starting_makes_its_own_key_and_that_one_is_enrolled() {
    let site = Site::live(Salt::V3008, "");
    let mut machine = site.machine();
    // Salt loads grains before it makes its key, and this one waits for a file.
    let (loading, go) = (machine.root.join("loading"), machine.root.join("go"));
    let grain =
        format!("import os, time\nopen({loading:?}, 'a')\nwhile not os.path.exists({go:?}): time.sleep(0.1)");
    files::write(&machine.root.join("grains/slow.py"), &grain);
    machine.minion.configure(&format!("id: web1\ngrains_dirs: [{:?}]", machine.root.join("grains")));
    machine.minion.start();
    wait_until("the minion to load grains", || loading.exists());

    let mut enrol = machine.command("enroll");
    let mut enrolling =
        Process::daemon(enrol.env("SALTWARD_TOKEN", site.server.grant("web1")), &machine.agent_log());
    wait_until("the agent to wait", || files::count(&machine.agent_log(), "to make its key") > 0);
    files::write(&go, "");
    wait_until("the enrolment", || !enrolling.is_running());
    site.assert_accepts("web1", &machine);
    site.master.wait_for_ping("web1");
    assert_eq!(files::names(&site.master.folder(Folder::Denied)), [""; 0]);
}
