//! Who gets in, as machines come and go.

use std::fs;

use saltward_tests::{Folder, Site, files, strings, wait_until};

use crate::host::{Host, POOLS, has_openssh, holds, pool};

#[track_caller]
fn assert_gets_in(from: &Host, to: &Host) {
    let login = from.log_in_to(to).succeeds();
    assert!(login.stdout.ends_with("in\n") && !login.stderr.to_lowercase().contains("warning"), "{login}");
}

#[test]
fn members_log_in_to_each_other_across_a_rebuild_and_others_do_not() {
    if !has_openssh() {
        return;
    }
    // With heartbeats an hour apart, only the waiting request can carry the changes.
    let site = Site::offline(&format!("heartbeat = '1h'\n{POOLS}"));
    let [a, mut b, c] = pool(&site, ["a", "b", "c"]);
    for (from, to) in [(&a, &b), (&a, &c), (&b, &a), (&b, &c), (&c, &a), (&c, &b)] {
        assert_gets_in(from, to);
    }

    let outsider = Host::new(&site, "x").join(&site, "db");
    outsider.wait_to_trust(&outsider);
    let operators_file = outsider.path("all_hosts");
    files::write(&operators_file, &site.server.run("ssh known-hosts").succeeds().stdout);
    outsider.log_in_knowing(&a, &operators_file).exits(255).says("Permission denied");
    a.log_in_to(&outsider).exits(255).says("Host key verification failed");

    b.machine.kill_agent();
    let rebuilt = Host::new(&site, "b").join(&site, "web");
    for other in [&a, &c] {
        other.wait_to_trust(&rebuilt);
        rebuilt.wait_to_trust(other);
        assert_gets_in(&rebuilt, other);
        assert_gets_in(other, &rebuilt);
        b.log_in_to(other).exits(255).says("Permission denied");
        other.log_in_to(&b).exits(255).says("Host key verification failed");
    }

    let circles = site.server.json("ssh list --pool web");
    assert_eq!(strings(&circles[0]["members"], "id"), ["a", "b", "c"]);
    site.server.run("ssh list").succeeds().says("In pool db").says("SHA256:");
}

#[test]
fn a_rebuilt_host_replaces_its_own_lines_and_no_others() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let a = Host::new(&site, "a");
    let (before, after) =
        (b"# mine \xff\r\n\n  ssh-rsa AAAA own  \n".as_slice(), b"no final newline".as_slice());
    let paths = [a.authorized_keys(), a.known_hosts()];
    files::make_dir(&a.path("home/.ssh"));
    paths.iter().for_each(|path| fs::write(path, before).unwrap());
    let (mut a, mut b) = (a.join(&site, "web"), Host::new(&site, "b").join(&site, "web"));
    a.wait_to_trust(&b);
    a.machine.kill_agent();
    paths.iter().for_each(|path| fs::write(path, [&fs::read(path).unwrap(), after].concat()).unwrap());
    a.machine.start_agent();

    b.machine.kill_agent();
    a.wait_to_trust(&Host::new(&site, "b").join(&site, "web"));
    assert_eq!(a.trust_in(&b), [false; 2]);
    for bytes in paths.map(|path| fs::read(path).unwrap()) {
        let block = bytes
            .strip_prefix(before)
            .and_then(|rest| rest.strip_suffix(after))
            .expect("the host's own lines");
        let lines: Vec<_> = str::from_utf8(block).unwrap().lines().collect();
        assert!(
            matches!(lines[..], [begin, _, _, "# END saltward"] if begin.starts_with("# BEGIN saltward")),
            "{lines:?}"
        );
    }
}

#[test]
fn keys_go_with_their_incarnation_and_come_back_with_it() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [a, b] = pool(&site, ["a", "b"]);
    for (away, back) in [
        (&["retire b"][..], &["restore b"][..]),
        (&["ban b"], &["unban b", "restore b"]),
        (&["pool set db b"], &["pool set web b"]),
        (&["pool set default b"], &["pool set web b"]),
    ] {
        away.iter().for_each(|command| drop(site.server.run(command).succeeds()));
        a.wait_to_distrust(&b);
        b.wait_to_distrust(&a);
        back.iter().for_each(|command| drop(site.server.run(command).succeeds()));
        a.wait_to_trust(&b);
        b.wait_to_trust(&a);
    }

    b.machine.run("rotate").succeeds();
    let [c] = pool(&site, ["c"]);
    b.wait_to_trust(&c);
    assert_gets_in(&b, &a);

    files::remove(&site.master.folder(Folder::Accepted).join("c"));
    a.wait_to_distrust(&c);
    b.machine.run("leave").succeeds();
    assert_eq!(b.trust_in(&a), [false; 2]);
    a.wait_to_distrust(&b);
}

#[test]
fn a_machine_retired_for_silence_is_trusted_again_when_it_returns() {
    if !has_openssh() {
        return;
    }
    let site =
        Site::live(saltward_tests::Salt::V3008, "[pools.web]\nshare-ssh-keys = true\nretire-after = '3s'");
    let [a, mut b] = pool(&site, ["a", "b"]);
    b.machine.kill_agent();
    a.wait_to_distrust(&b);
    b.machine.start_agent();
    a.wait_to_trust(&b);
    b.wait_to_trust(&a);
    assert!(site.server.logged("reinstated").contains(&"b".into()));
}

#[test]
fn a_held_machine_gets_no_keys_and_gives_none() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [a, b] = pool(&site, ["a", "b"]);
    let mut held = Host::new(&site, "b");
    held.machine.enroll(&site.server.token("--match '*' --pool web"), "--id b").exits(75);
    held.machine.start_agent();
    wait_until("its agent to ask", || {
        files::count(&held.machine.agent_log(), "belongs to a live machine") > 0
    });
    let [c] = pool(&site, ["c"]);
    a.wait_to_trust(&c);
    assert!(!held.authorized_keys().exists() && !held.known_hosts().exists());
    assert!(!holds(&a.known_hosts(), &held.host_key()));
    assert_eq!(a.trust_in(&b), [true; 2]);
}

#[test]
fn a_key_that_exists_is_kept_and_one_that_changes_is_published() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let (b, [a]) = (Host::new(&site, "b"), pool(&site, ["a"]));
    let private = b.path("home/.ssh/id_ed25519");
    files::make_dir(private.parent().unwrap());
    let (first, own) = (b.make_key(&private, "a passphrase"), files::read(&private));
    let b = b.join(&site, "web");
    a.wait_to_trust(&b);
    assert_eq!((b.user_key(), files::read(&private)), (first.clone(), own));

    let old_host_key = b.host_key();
    for name in ["home/.ssh/id_ed25519", "etc/ssh_host_ed25519_key"] {
        b.make_key(&b.path("new"), "");
        ["", ".pub"].iter().for_each(|end| {
            fs::rename(b.path(&format!("new{end}")), b.path(&format!("{name}{end}"))).unwrap()
        });
    }
    a.wait_to_trust(&b);
    assert!(!holds(&a.authorized_keys(), &first) && !holds(&a.known_hosts(), &old_host_key));

    // Only the keys that the agent made are its to remove.
    [&a, &b].iter().for_each(|host| drop(host.machine.run("seal").succeeds()));
    assert!(
        private.exists() && !a.path("home/.ssh/id_ed25519").exists() && !holds(&a.authorized_keys(), "ssh-")
    );
}
