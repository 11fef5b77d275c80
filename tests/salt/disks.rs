//! Full and read-only disks, on either side.

use std::path::{Path, PathBuf};

use saltward_tests::{Disk, Folder, Output, Site};

#[derive(Clone, Copy)]
enum Fault {
    Full,
    ReadOnly,
}

impl Fault {
    fn strike(self, disk: &Disk) {
        match self {
            Self::Full => disk.fill(),
            Self::ReadOnly => disk.make_read_only(),
        }
    }

    #[track_caller]
    fn is_reported_by(self, output: Output) -> Output {
        output.fails(1).says(match self {
            Self::Full => "error[disk-full]",
            Self::ReadOnly => "error[read-only]",
        })
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn fails_on_the_minion_until_mended(fault: Fault) {
    let site = Site::offline("");
    let machine = site.machine();
    let Some(disk) = Disk::under(&machine.root) else { return };
    let grant = site.server.grant("web1");

    fault.strike(&disk);
    fault.is_reported_by(machine.enroll(&grant, "")).says(text(&machine.root));
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0], "the master has a key that was never saved");
    disk.repair();
    machine.enroll(&grant, "").outcome("accepted");

    let key = machine.minion.key();
    fault.strike(&disk);
    fault.is_reported_by(machine.run("rotate")).says(text(&machine.root));
    assert_eq!(machine.minion.key(), key);
    site.assert_accepts("web1", &machine);
}

#[test]
fn a_full_disk_on_the_minion_costs_neither_the_grant_nor_the_key() {
    fails_on_the_minion_until_mended(Fault::Full);
}

#[test]
fn a_read_only_disk_on_the_minion_costs_neither_the_grant_nor_the_key() {
    fails_on_the_minion_until_mended(Fault::ReadOnly);
}

fn fails_on_the_master_until_mended(fault: Fault, dir: fn(&Site) -> PathBuf) {
    let mut site = Site::offline("");
    site.server.stop();
    let Some(disk) = Disk::under(&dir(&site)) else { return };
    site.server.start();
    let old = site.enrolled("web1", "default");
    let (new, grant) = (site.machine(), site.server.grant("web1"));

    fault.strike(&disk);
    fault.is_reported_by(new.enroll(&grant, "--wait 5s"));
    site.assert_accepts("web1", &old);

    disk.repair();
    new.enroll(&grant, "").succeeds();
    site.assert_accepts("web1", &new);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
}

#[test]
fn a_full_key_store_keeps_the_old_key_and_recovers() {
    fails_on_the_master_until_mended(Fault::Full, |site| site.master.pki_dir());
}

#[test]
fn a_read_only_key_store_keeps_the_old_key_and_recovers() {
    fails_on_the_master_until_mended(Fault::ReadOnly, |site| site.master.pki_dir());
}

#[test]
fn a_full_registry_keeps_the_old_key_and_recovers() {
    fails_on_the_master_until_mended(Fault::Full, |site| site.server.state_dir());
}
