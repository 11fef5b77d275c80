//! Copies, clean-ups and renames: the agent repairs accidents, and never undoes a deliberate act.

use saltward_tests::{Folder, Machine, Salt, Site, files, is_root, on_salt, skip, wait_until};

const NEEDS_ROOT: &str = "namespaces need root";

/// The id under which the master lets the minion in, after the gate if it has an agent.
fn signs_in_as(machine: &Machine) -> Option<String> {
    if machine.state_dir().exists() {
        pass_gate(machine);
    }
    Some(machine.minion.pillar()?["given_to"].as_str().unwrap().to_owned())
}

#[track_caller]
fn pass_gate(machine: &Machine) {
    machine.pass_gate("");
    assert_eq!(files::names(&machine.state_dir().join("closed")), [""; 0]);
}

fn site_with_pillar(salt: Salt) -> Site {
    let master = saltward_tests::Master::new(&Default::default(), salt);
    let pillar = master.root.join("pillar-of-ids");
    files::write(&pillar.join("top.sls"), "base: {'*': [id]}");
    files::write(&pillar.join("id.sls"), "given_to: {{ opts['id'] }}");
    files::write(
        &master.config_dir().join("master.d/ids.conf"),
        &format!("pillar_roots: {{base: [{}]}}\n", pillar.display()),
    );
    Site::around(master.started(), "")
}

/// As Salt leaves a machine that an operator has accepted.
fn without_agent(site: &Site, id: &str) -> Machine {
    let machine = site.machine().with_key().booted_as(id, 1);
    files::write(&machine.minion.id_file(), id);
    files::make_dir(&machine.minion.config_dir().join("minion.d"));
    site.master.place(Folder::Accepted, id, &machine.minion.key().public);
    machine
}

fn by_grant(site: &Site, id: &str) -> Machine {
    let machine = site.machine().with_key().booted_as(id, 1);
    machine.enroll(&site.server.grant(id), "").outcome("accepted");
    machine
}

fn remove_key_folder(machine: &Machine) {
    files::remove(&machine.minion.pki_dir());
}

/// As `rm -f` does.
fn remove_id(machine: &Machine) {
    std::fs::remove_file(machine.minion.id_file()).ok();
}

fn has_private_key(machine: &Machine) -> bool {
    files::snapshot(&machine.root).values().any(|text| text.contains("PRIVATE KEY"))
}

fn give_token(machine: &Machine, token: &str) {
    let file = machine.root.join("token");
    files::write(&file, token);
    if files::count(&machine.config_file(), "token-file") == 0 {
        files::append(&machine.config_file(), &format!("token-file = '{}'\n", file.display()));
    }
}

on_salt!(salt_does_with_copies_and_renames_what_it_would_do_alone: V3006, V3008);
fn salt_does_with_copies_and_renames_what_it_would_do_alone(salt: Salt) {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let site = site_with_pillar(salt);
    a_cleaned_copy_is_a_new_minion(&site, &without_agent(&site, "plain-db1"), "plain-db1", "plain-db2");
    let mut copy = a_cleaned_copy_is_a_new_minion(&site, &by_grant(&site, "db1"), "db1", "db2");
    copy.start_agent();
    site.server.wait_for_heartbeats("db2", 2);
    assert_eq!(copy.problems(), [""; 0]);

    a_rename_stands(&site, &without_agent(&site, "plain-web1"), "plain-web1", "plain-shop1");
    let mut machine = by_grant(&site, "web1");
    machine.start_agent();
    a_rename_stands(&site, &machine, "web1", "shop1");
    site.server.wait_for_heartbeats("shop1", 2);
    machine.run("rotate").succeeds();
    assert_eq!(signs_in_as(&machine).as_deref(), Some("shop1"));
    assert_eq!(site.master.accepted("web1"), None);
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
}

fn a_cleaned_copy_is_a_new_minion(site: &Site, original: &Machine, old: &str, new: &str) -> Machine {
    let copy = site.machine().copied_from(original).booted_as(new, 2);
    remove_key_folder(&copy);
    remove_id(&copy);

    assert_eq!(signs_in_as(&copy), None);
    assert_eq!(site.master.fingerprint(Folder::Pending, new), Some(copy.fingerprint()));
    assert_ne!(copy.fingerprint(), original.fingerprint());
    site.master.run(&format!("salt-key -y -a {new}")).succeeds();
    assert_eq!(signs_in_as(&copy).as_deref(), Some(new));
    site.assert_accepts(old, original);
    copy
}

fn a_rename_stands(site: &Site, machine: &Machine, old: &str, new: &str) {
    files::write(&machine.minion.id_file(), &format!("{new}\n"));
    let accepted = site.master.folder(Folder::Accepted);
    std::fs::rename(accepted.join(old), accepted.join(new)).unwrap();
    assert_eq!(signs_in_as(machine).as_deref(), Some(new));
}

#[test]
fn a_clean_up_beside_the_running_agent_leaves_no_key_in_the_image() {
    let site = Site::offline("");
    let [key_first, id_first, slow, accident] = ["key-first", "id-first", "slow", "accident"].map(|id| {
        let mut machine = site.enrolled(id, "default");
        // Leaves `minion.pem.previous`.
        machine.run("rotate").succeeds();
        machine.start_agent();
        site.server.wait_for_heartbeats(id, 1);
        machine
    });
    let key = accident.minion.key();
    for machine in [&key_first, &slow, &accident] {
        remove_key_folder(machine);
    }
    remove_id(&id_first);
    site.server.wait_for_heartbeats("id-first", 2);
    remove_id(&key_first);
    remove_key_folder(&id_first);

    for machine in [&slow, &accident] {
        // The key is back before the repair ends, which would write a missing id again.
        wait_until("the key to be put back", || files::count(&machine.agent_log(), "enrolled again") > 0);
        assert!(machine.minion.pem_file().exists());
    }
    remove_id(&slow);
    for machine in [&key_first, &id_first, &slow] {
        wait_until("the image to have no key", || !has_private_key(machine));
        pass_gate(machine);
        assert!(!has_private_key(machine) && !machine.minion.id_file().exists());
        machine.run("status").exits(1).says("new minion");
    }
    assert_eq!(accident.minion.key(), key);
}

#[test]
fn any_mark_and_any_command_shows_a_copy_that_was_cleaned_after_its_first_boot() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let site = Site::offline("");
    let boot = |machine: Machine, host_name, machine_id, uuid: u128| {
        files::write(&machine.root.join("host/dmi/id/product_uuid"), &format!("{uuid:032x}\n"));
        machine.booted_as(host_name, machine_id)
    };
    let original = boot(site.machine().with_key(), "db1", 1, 1);
    original.enroll(&site.server.grant("db1"), "").outcome("accepted");
    let key = original.minion.key();

    for (host_name, machine_id, uuid, command) in
        [("db2", 1, 1, "rotate"), ("db1", 2, 1, "leave"), ("db1", 1, 2, "enroll --wait 0s")]
    {
        let copy = boot(site.machine().copied_from(&original), host_name, machine_id, uuid);
        pass_gate(&copy);
        assert_eq!(copy.minion.key(), key);
        remove_key_folder(&copy);
        assert_eq!(copy.problems(), ["not-enrolled"]);
        copy.run(command).fails(78);
        pass_gate(&copy);
        assert!(!has_private_key(&copy) && !copy.minion.id_file().exists(), "{command}");
    }

    remove_key_folder(&original);
    pass_gate(&original);
    assert_eq!(original.minion.key(), key);
    site.assert_accepts("db1", &original);
}

/// An enrolled machine whose marks will never again be those that the agent remembers.
fn moved(site: &Site, id: &str) -> Machine {
    by_grant(site, id).booted_as("dhcp-7", 2)
}

#[test]
fn a_moved_machine_keeps_its_id_when_its_key_is_away_for_a_while() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let site = Site::offline("");
    let mut machine = moved(&site, "web1");
    let aside = machine.root.join("aside");
    std::fs::rename(machine.minion.pki_dir(), &aside).unwrap();
    pass_gate(&machine);
    assert!(!machine.minion.id_file().exists());

    std::fs::rename(&aside, machine.minion.pki_dir()).unwrap();
    pass_gate(&machine);
    assert_eq!(files::read(&machine.minion.id_file()), "web1");
    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 2);
    site.assert_accepts("web1", &machine);
}

#[test]
fn a_key_folder_that_is_not_mounted_yet_makes_no_new_minion() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let site = Site::offline("");
    let machine = site.machine().booted_as("web1", 1);
    let volume = tempfile::tempdir_in("/dev/shm").unwrap();
    let link = machine.root.join("host/volume");
    let mount = || std::os::unix::fs::symlink(volume.path(), &link).unwrap();
    files::make_dir(&machine.minion.config_dir().join("pki"));
    mount();
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");

    let machine = machine.booted_as("dhcp-7", 2);
    std::fs::remove_file(&link).unwrap();
    pass_gate(&machine);
    assert_eq!(files::read(&machine.minion.id_file()), "web1");
    assert!(!machine.minion.pem_file().exists());
    machine.run("leave").fails(78).says("not-mounted");

    mount();
    assert_eq!(machine.problems(), [""; 0]);
}

#[test]
fn a_broken_drop_in_that_has_the_id_and_the_key_folder_makes_no_new_minion() {
    let site = Site::offline("");
    let machine = site.machine();
    let settings = "id: web1\npki_dir: /keys";
    machine.minion.overrule(settings);
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");

    machine.minion.overrule(&format!("{settings}\ngrains: ["));
    pass_gate(&machine);
    machine.minion.overrule(settings);
    assert_eq!(machine.problems(), [""; 0]);
}

#[test]
fn a_key_that_came_back_by_itself_is_not_taken_away_at_a_rename() {
    let site = Site::offline("");
    let mut machine = site.enrolled("web1", "default");
    let key = machine.minion.key();
    let aside = machine.root.join("aside");
    files::backdate(&machine.minion.pki_dir(), 1);
    std::fs::rename(machine.minion.pki_dir(), &aside).unwrap();
    machine.start_agent();
    let state = machine.state_dir().join("state.json");
    wait_until("the agent to miss the key", || files::count(&state, "key_missing_at") > 0);
    machine.kill_agent();
    std::fs::rename(&aside, machine.minion.pki_dir()).unwrap();

    files::write(&machine.minion.id_file(), "shop1\n");
    pass_gate(&machine);
    assert_eq!(machine.minion.key(), key);
}

#[test]
fn a_copy_with_its_own_key_or_id_keeps_them_and_sends_no_heartbeat_as_the_original() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let site = Site::offline("");
    let original = by_grant(&site, "db1");
    let last_seen = site.server.last_seen("db1");
    let [rekeyed, renamed] = [2, 3].map(|id| site.machine().copied_from(&original).booted_as("db2", id));
    rekeyed.minion.install_key(&site.key());
    files::write(&renamed.minion.id_file(), "db2\n");

    for (mut copy, id) in [(rekeyed, "db3"), (renamed, "db2")] {
        let key = copy.minion.key();
        copy.start_agent();
        wait_until("the agent to forget db1", || files::count(&copy.agent_log(), "is a new minion") > 0);
        assert_eq!(files::count(&copy.agent_log(), "heartbeating as db1"), 0);

        files::write(&copy.minion.id_file(), id);
        site.master.place(Folder::Accepted, id, &key.public);
        site.server.wait_for_heartbeats(id, 2);
        assert_eq!((copy.minion.key(), copy.minion.restarts()), (key, 0));
    }
    assert_eq!(site.server.last_seen("db1"), last_seen);
    site.assert_accepts("db1", &original);
}

#[test]
fn a_copy_uses_a_token_of_its_own_and_the_originals_pool_token_only_when_told() {
    let site = Site::offline("");
    let original = site.machine().with_key();
    let pool_token = site.server.token("--match *");
    give_token(&original, &pool_token);
    original.run("enroll --id web1").succeeds();
    let cleaned_copy = |token: &str| {
        let copy = site.machine().copied_from(&original);
        give_token(&copy, token);
        remove_key_folder(&copy);
        remove_id(&copy);
        pass_gate(&copy);
        copy
    };

    let copy = cleaned_copy(&pool_token);
    assert!(!has_private_key(&copy));
    copy.run("--json enroll --id web2").outcome("accepted");
    site.assert_accepts("web3", &cleaned_copy(&site.server.grant("web3")));
    site.assert_accepts("web1", &original);
}

#[test]
fn a_key_from_before_salt_moved_to_debians_folder_leaves_the_image_too() {
    let site = Site::offline("");
    for id in ["sealed", "cleaned"] {
        let machine = site.enrolled(id, "default");
        machine.minion.configure("pki_dir: /var/lib/salt/pki/minion");
        pass_gate(&machine);
        let folder = machine.root.join("var/lib/salt/pki/minion");
        assert_eq!(files::read(&folder.join("minion.pub")), machine.minion.key().public);
        if id == "sealed" {
            machine.run("seal").succeeds();
        } else {
            files::remove(&folder);
            remove_id(&machine);
            pass_gate(&machine);
        }
        assert!(!has_private_key(&machine), "{id}");
    }
}

#[test]
fn an_images_minion_id_loses_to_a_grant_and_an_operators_wins() {
    let site = Site::offline("");
    for (id, has_master) in [("web1", false), ("beside-master", true)] {
        let machine = site.machine().with_key();
        files::write(&machine.minion.id_file(), "image\n");
        if has_master {
            files::write(&machine.minion.config_dir().join("master"), "");
        }
        machine.enroll(&site.server.grant(id), "").outcome("accepted");
        assert_eq!(machine.run("--json enroll --if-needed").outcome("unchanged").json()["id"], id);
        assert_eq!(files::read(&machine.minion.id_file()) == "image\n", has_master);

        files::write(&machine.minion.id_file(), "shop1\n");
        pass_gate(&machine);
        machine.run("rotate").fails(78).says("id-mismatch");
        give_token(&machine, &site.server.token("--public"));
        machine.run("enroll --if-needed --wait 0s").succeeds();
        assert_eq!(machine.minion.call("--local grains.get id"), "shop1");
        site.assert_accepts(id, &machine);
    }
}

#[test]
fn agents_take_a_new_public_token_after_the_server_has_lost_its_state() {
    let mut site = Site::offline("");
    let old_token = site.server.token("--public");
    let [mut running, gated, rolled_out] = ["running", "gated", "rolled-out"].map(|id| {
        let machine = site.agentless(id);
        give_token(&machine, &old_token);
        wait_until("the adoption", || machine.run("enroll --wait 0s").code == Some(0));
        machine
    });
    running.start_agent();
    site.server.kill();
    files::remove(&site.server.state_dir());
    site.server.start();
    assert_eq!(gated.problems(), ["wrong-pin"]);

    let new_token = site.server.token("--public");
    give_token(&running, &new_token);
    site.server.wait_for_heartbeats("running", 2);
    give_token(&gated, &new_token);
    pass_gate(&gated);

    // The roll-out state's command, whose first try finds the server down.
    let file = rolled_out.root.join("public-token");
    files::write(&file, &new_token);
    let roll_out = format!("--wait 0s --token-file {} --id rolled-out", file.display());
    site.server.stop();
    rolled_out.pass_gate(&roll_out);
    site.server.start();
    rolled_out.pass_gate(&roll_out);

    for machine in [&running, &gated, &rolled_out] {
        assert_eq!((machine.problems(), machine.minion.restarts()), (vec![], 0));
    }
}
