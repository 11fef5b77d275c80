//! A new key pair is safely in the minion's own folder before it is offered.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::statvfs::statvfs;
use saltward_tests::{
    Disk, Machine, Master, Process, Salt, Sandbox, Site, UNHURRIED, files, run, wait_until,
};

const PAGE: u64 = 4096;

fn leave_free(disk: &Disk, folder: &Path, bytes: u64) {
    disk.fill();
    let filler = File::options().write(true).open(folder.join("filler")).unwrap();
    filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    assert_eq!(statvfs(folder).unwrap().blocks_available() * PAGE, bytes);
}

fn leave_inodes(folder: &Path, count: u64) {
    let usage = statvfs(folder).unwrap();
    let options = format!("remount,nr_inodes={}", usage.files() - usage.files_free() + count);
    run(Command::new("mount").args(["-o", &options]).arg(folder)).succeeds();
}

/// In Salt's folder and in the agent's.
fn staged_files(machine: &Machine) -> Vec<String> {
    let names = [machine.minion.pki_dir(), machine.state_dir()].map(|folder| files::names(&folder)).concat();
    names.into_iter().filter(|name| name.ends_with(".next") || name.starts_with('.')).collect()
}

fn site_with_pillar(salt: Salt) -> Site {
    let master = Master::new(&Sandbox::default(), salt);
    let pillar = master.root.join("pillar");
    files::write(&pillar.join("top.sls"), "base: {'*': [all]}");
    files::write(&pillar.join("all.sls"), "secret: of-{{ grains.id }}");
    master.configure(&format!("pillar_roots: {{base: [{}]}}", pillar.display()));
    Site::around(master.started(), UNHURRIED)
}

/// Signs in with what is on disk now.
#[track_caller]
fn assert_gets_its_pillar(site: &Site, id: &str, machine: &Machine) {
    site.assert_accepts(id, machine);
    // Salt 3008 masks what it prints of pillar.
    let file = machine.root.join("secret");
    machine.minion.call(&format!("state.single file.managed name={} contents_pillar=secret", file.display()));
    assert_eq!(files::read(&file).trim(), format!("of-{id}"));
    files::remove(&file);
}

/// Has `rotate` killed at one step after another, until it has got that far.
fn kill_rotation_once(machine: &Machine, has_got_there: impl Fn() -> bool) {
    for step in 1.. {
        machine.die_at_step(step);
        machine.run("rotate").exits(137);
        machine.disarm();
        if has_got_there() {
            return;
        }
    }
}

#[test]
fn a_minion_with_4_kib_free_keeps_a_working_key_when_it_is_asked_to_rotate() {
    let site = site_with_pillar(Salt::V3008);
    let mut machine = site.enrolled("web1", "default");
    let folder = machine.minion.pki_dir();
    let Some(disk) = Disk::under(&folder) else { return };
    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 1);
    let old = machine.minion.key();

    leave_free(&disk, &folder, PAGE);
    let _command = Process::start(&mut site.server.command("rotate web1"));
    wait_until("the agent to try", || files::count(&machine.agent_log(), "the key is not rotated") > 0);
    assert_gets_its_pillar(&site, "web1", &machine);
    assert_eq!((machine.minion.key(), machine.minion.restarts()), (old.clone(), 0));
    assert_eq!(staged_files(&machine), [""; 0]);
    site.server.wait_for_problem("cannot-rotate");
    machine.kill_agent();

    // The new pair and the copy of the old key take a page each.
    leave_free(&disk, &folder, 2 * PAGE);
    machine.run("rotate").fails(1).says("error[disk-full]");
    site.assert_accepts("web1", &machine);
    leave_free(&disk, &folder, 3 * PAGE);
    machine.run("rotate").succeeds();
    assert_ne!(machine.minion.key(), old);
    assert_gets_its_pillar(&site, "web1", &machine);
    assert_eq!(files::read(&folder.join("minion.pem.previous")), old.private);
    assert_eq!(staged_files(&machine), [""; 0]);
}

#[test]
fn no_key_is_offered_without_an_inode_for_each_of_its_files() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let Some(_disk) = Disk::under(&machine.minion.pki_dir()) else { return };
    let old = machine.minion.key();
    for count in 0..3 {
        leave_inodes(&machine.minion.pki_dir(), count);
        machine.run("rotate").fails(1).says("error[disk-full]");
        assert_eq!(site.master.accepted("web1"), Some(old.fingerprint()));
        assert_eq!(machine.minion.key(), old);
    }
    leave_inodes(&machine.minion.pki_dir(), 3);
    machine.run("rotate").succeeds();
    assert_ne!(machine.minion.key(), old);
    site.assert_accepts("web1", &machine);
}

#[test]
fn no_key_is_offered_if_the_old_file_is_a_mount_point() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let Some(_disk) = Disk::under(&machine.minion.pki_dir()) else { return };
    let pem = machine.minion.pem_file();
    run(Command::new("mount").arg("--bind").args([&pem, &pem])).succeeds();

    let rotation = machine.run("rotate");
    site.assert_accepts("web1", &machine);
    rotation.fails(1).says("minion.pem: it is a mount point");
    assert_eq!(staged_files(&machine), [""; 0]);
}

#[test]
fn a_copied_disk_with_no_room_for_a_key_of_its_own_keeps_its_grant() {
    let site = Site::offline("");
    let copy = site.machine().copied_from(&site.enrolled("web1", "default"));
    let folder = copy.minion.pki_dir();
    let Some(disk) = Disk::under(&folder) else { return };
    let grant = site.server.grant("web2");

    // One page goes to the note of the copy's config folder.
    leave_free(&disk, &folder, 2 * PAGE);
    copy.enroll(&grant, "").fails(1).says("error[disk-full]");
    assert_eq!(site.master.accepted("web2"), None);
    disk.repair();
    copy.enroll(&grant, "").outcome("accepted");
    site.assert_accepts("web2", &copy);
}

#[test]
fn a_rotation_ends_well_on_disks_that_fill_up_after_the_masters_yes() {
    let site = Site::offline("");
    let mut machine = site.enrolled("web1", "default");
    let Some(key_disk) = Disk::under(&machine.minion.pki_dir()) else { return };
    let Some(state_disk) = Disk::under(&machine.state_dir()) else { return };
    let old = machine.minion.key();
    kill_rotation_once(&machine, || site.master.accepted("web1") != Some(old.fingerprint()));
    assert_eq!(machine.minion.key(), old);
    // Taking the lock removes the half-written file of the killed agent, which would make room.
    for name in files::names(&machine.state_dir()).iter().filter(|name| name.starts_with('.')) {
        files::remove(&machine.state_dir().join(name));
    }
    key_disk.fill();
    state_disk.fill();
    leave_inodes(&machine.minion.pki_dir(), 0);
    leave_inodes(&machine.state_dir(), 0);

    machine.start_agent();
    wait_until("the restart", || machine.minion.restarts() == 1);
    site.assert_accepts("web1", &machine);
    assert!(machine.minion.has_a_matching_pair());
    assert_eq!(files::read(&machine.minion.pki_dir().join("minion.pem.previous")), old.private);
    site.server.wait_for_heartbeats("web1", 2);
}

#[test]
fn an_agent_that_is_killed_after_installing_a_key_keeps_it_at_the_gate_and_can_rotate_again() {
    let mut site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let old = machine.minion.key();
    kill_rotation_once(&machine, || machine.minion.key().private != old.private);
    site.server.stop();
    machine.run("enroll --if-needed").succeeds();
    site.assert_accepts("web1", &machine);
    assert!(machine.minion.has_a_matching_pair());

    site.server.start();
    machine.run("enroll").succeeds();
    let second = machine.minion.key();
    machine.run("rotate").succeeds();
    assert_ne!(machine.minion.key(), second);
    site.assert_accepts("web1", &machine);
}

#[test]
fn a_staged_key_is_private_and_is_removed_by_a_refusal_by_leave_and_by_seal() {
    let site = Site::offline("");
    for (id, command) in [("web1", "leave"), ("web2", "seal"), ("web3", "rotate")] {
        let machine = site.enrolled(id, "default");
        let staged = machine.minion.pki_dir().join("minion.pem.next");
        kill_rotation_once(&machine, || staged.exists());
        assert_eq!(staged.metadata().unwrap().permissions().mode() & 0o777, 0o400);
        let secret_line = files::read(&staged).lines().nth(15).unwrap().to_owned();

        if command == "rotate" {
            site.server.run(&format!("ban {id}")).succeeds();
            machine.run(command).fails(77);
        } else {
            machine.run(command).succeeds();
            assert!(files::snapshot(&machine.root).values().all(|text| !text.contains(&secret_line)));
        }
        assert_eq!(staged_files(&machine), [""; 0], "{command}");
    }
}
