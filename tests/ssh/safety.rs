//! What neither a member nor a local user can bring about.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nix::unistd::User;
use saltward_tests::{Site, Wire, files, is_root, skip, wait_until};
use serde_json::json;

use crate::host::{Host, POOLS, has_openssh, holds, pool};

/// Someone other than the agent's own user.
fn nobody() -> Option<User> {
    if !is_root() {
        skip("only root can work in another user's folders");
    }
    (is_root() && has_openssh()).then(|| User::from_name("nobody").unwrap().unwrap())
}

#[test]
fn a_member_brings_in_nothing_but_bare_keys_under_its_own_name() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [a] = pool(&site, ["a"]);
    let (key, user) = (a.make_key(&a.path("spare"), ""), &a.user.name);
    let publish = |id: &str, key: &str| json!({ "id": id, "keys": { "host": [key], "users": { user: key } }, "addresses": ["192.0.2.7"], "names": ["a", "*"] });
    let member = |id| Wire::to(&site.server, Some(&site.enrolled(id, "web").minion.key()));

    let wire = member("m");
    for text in [
        format!("command=\"id\" {key}"),
        format!("{key}\n{key}"),
        format!("@cert-authority * {key}"),
        format!("a {key}"),
    ] {
        assert_eq!(
            wire.refusal("/v1/ssh/publish", &publish("m", &text)),
            (400, "bad-request".into()),
            "{text}"
        );
    }
    let users: serde_json::Map<_, _> = (0..33).map(|n| (format!("user{n}"), json!(key))).collect();
    assert_eq!(
        wire.refusal("/v1/ssh/publish", &json!({ "id": "m", "keys": { "users": users } })),
        (403, "too-many-keys".into())
    );

    // As a host name, each of these ids would be a pattern, an address or a name that is not its own.
    for id in ["!a", "192.0.2.7", "localhost", "M"] {
        assert_eq!(member(id).post("/v1/ssh/publish", &publish(id, &key)).0, 200);
    }
    assert_eq!(
        member("last").post("/v1/ssh/publish", &publish("last", &format!("{key} no-pty,comment"))).0,
        200
    );
    wait_until("the last member's key", || holds(&a.known_hosts(), "last "));
    let lines = |path: std::path::PathBuf| {
        files::read(&path)
            .lines()
            .filter(|line| line.contains(&key))
            .map(|line| line.replace(&key, "KEY"))
            .collect::<Vec<_>>()
    };
    assert_eq!(lines(a.known_hosts()), ["last KEY"]);
    assert_eq!(
        lines(a.authorized_keys()),
        ["_a", "192.0.2.7", "M", "last", "localhost"].map(|id| format!("KEY {user}@{id}"))
    );
}

#[test]
fn a_users_files_get_the_owner_and_mode_that_sshd_demands() {
    let Some(user) = nobody() else { return };
    let site = Site::offline(POOLS);
    let [fresh, careless] = ["fresh", "careless"].map(|id| Host::for_user(&site, id, user.clone()));
    files::write(&careless.authorized_keys(), "own\n");
    for (path, mode) in [(careless.path("home/.ssh"), 0o777), (careless.authorized_keys(), 0o666)] {
        careless.give_to_user(&path);
        files::set_mode(&path, mode);
    }
    let [fresh, careless] = [fresh, careless].map(|host| host.join(&site, "web"));
    fresh.wait_to_trust(&careless);
    careless.wait_to_trust(&fresh);

    let found = |host: &Host, name| {
        host.path(&format!("home/.ssh/{name}")).metadata().map(|it| (it.uid(), it.mode() & 0o7777)).unwrap()
    };
    let names = ["", "authorized_keys", "id_ed25519", "id_ed25519.pub"];
    assert_eq!(
        names.map(|name| found(&fresh, name)),
        [0o700, 0o600, 0o600, 0o644].map(|mode| (user.uid.as_raw(), mode))
    );
    assert_eq!(
        names.map(|name| found(&careless, name)),
        [0o755, 0o644, 0o600, 0o644].map(|mode| (user.uid.as_raw(), mode))
    );
}

#[test]
fn no_link_leads_the_agent_out_of_a_users_folder() {
    let Some(user) = nobody() else { return };
    let site = Site::offline(POOLS);
    for (id, link, target) in [
        ("folder", "home/.ssh", "secrets"),
        ("parent", "home", "secrets"),
        ("file", "home/.ssh/authorized_keys", "secrets/file"),
        ("dangling", "home/.ssh/id_ed25519", "secrets/new"),
        ("hard", "home/.ssh/authorized_keys", "secrets/file"),
    ] {
        let host = Host::for_user(&site, id, user.clone());
        let (link, target) = (host.path(link), host.path(target));
        files::write(&host.path("secrets/file"), "root's own\n");
        files::make_dir(link.parent().unwrap());
        fs::remove_dir(&link).ok();
        if id == "hard" {
            fs::hard_link(target, &link).unwrap();
        } else {
            symlink(target, &link).unwrap();
            host.give_to_user(&link);
        }
        let secrets = |host: &Host| {
            (
                files::snapshot(&host.path("secrets")),
                files::names(&host.path("secrets")),
                host.path("secrets/file").metadata().unwrap().uid(),
            )
        };
        let before = secrets(&host);

        let host = host.join(&site, "web");
        wait_until("the other block to be written", || holds(&host.known_hosts(), &host.host_key()));
        wait_until("the complaint", || {
            files::count(&host.machine.agent_log(), "link, so saltward leaves it alone") > 0
        });
        assert_eq!(secrets(&host), before, "{id}");
        assert!(id == "hard" || link.is_symlink());
    }
}

#[test]
fn an_unchanged_block_is_not_rewritten() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [mut a, b] = pool(&site, ["a", "b"]);
    let identity = |host: &Host| {
        host.authorized_keys().metadata().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())).unwrap()
    };
    let before = identity(&a);
    a.machine.kill_agent();
    a.machine.start_agent();
    b.make_key(&b.path("etc/ssh_host_ed25519_key"), "");
    a.wait_to_trust(&b);
    assert_eq!(identity(&a), before);
}

#[test]
fn a_damaged_marker_is_an_error_and_the_file_is_left_alone() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [a] = pool(&site, ["a"]);
    let damaged = files::read(&a.authorized_keys()).replace("# END saltward\n", "ssh-rsa AAAA own\n");
    fs::write(a.path("edited"), &damaged).unwrap();
    fs::rename(a.path("edited"), a.authorized_keys()).unwrap();

    let [b] = pool(&site, ["b"]);
    wait_until("the other block to be written", || a.trust_in(&b)[1]);
    assert_eq!(files::read(&a.authorized_keys()), damaged);
    a.machine.run("status").exits(1).says("ssh-damaged-block").says("authorized_keys");

    files::write(&a.authorized_keys(), "ssh-rsa AAAA own\n");
    a.wait_to_trust(&b);
}

#[test]
fn an_id_that_reads_like_a_marker_freezes_no_block() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [a, b] = pool(&site, ["a", "back-end.saltward.example"]);
    site.server.run("ban back-end.saltward.example").succeeds();
    a.wait_to_distrust(&b);
}

#[test]
fn what_is_roots_alone_is_not_given_to_the_user_under_an_ssh_name() {
    let Some(user) = nobody() else { return };
    let site = Site::offline(POOLS);
    for (id, secret, mode) in [("folder", "home/.ssh", 0o700), ("file", "home/.ssh/authorized_keys", 0o600)] {
        let host = Host::for_user(&site, id, user.clone());
        files::write(&host.authorized_keys(), "root's own\n");
        files::set_mode(&host.path(secret), mode);
        let host = host.join(&site, "web");
        wait_until("the refusal", || files::count(&host.machine.agent_log(), "belongs to root") > 0);
        assert_eq!(host.path(secret).metadata().unwrap().uid(), 0);
        assert_eq!(files::read(&host.authorized_keys()), "root's own\n");
    }
}
