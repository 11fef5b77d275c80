//! What happens at one master reaches the other.

use saltward_tests::{Folder, Machine, Salt, UNHURRIED, files, wait_until};

use crate::pair::Pair;

#[test]
fn an_enrolment_is_on_every_master_when_it_is_acknowledged_and_an_order_follows() {
    let Some(pair) = Pair::offline("") else { return };
    let web1 = pair.a.enrolled("web1", "web");
    pair.b.assert_accepts("web1", &web1);
    web1.run("rotate").succeeds();
    pair.b.assert_accepts("web1", &web1);
    assert_eq!(pair.b.server.row("web1")["pool"], "web");

    pair.b.server.run("retire web1").succeeds();
    pair.wait_for_key("web1", None);
    wait_until("each master to owe a rotation", || {
        pair.sites().iter().all(|site| site.server.status()["aes_rotation_owed"] == true)
    });
    pair.a.server.run("restore web1").succeeds();
    pair.wait_for_key("web1", Some(web1.fingerprint()));
}

#[test]
fn salt_key_on_either_master_stands_on_both() {
    let Some(pair) = Pair::new(Salt::V3006, "", |master| master.configure("rotate_aes_key: False")) else {
        return;
    };
    let [deleted, rejected] = ["deleted", "rejected"].map(|id| pair.a.heartbeating(id, "default"));
    let pending = pair.a.key();
    pair.sites().iter().for_each(|site| site.master.place(Folder::Pending, "pending", &pending.public));

    pair.b.master.run("salt-key -y -d deleted").succeeds();
    pair.a.master.run("salt-key -y -r rejected --include-accepted").succeeds();
    pair.b.master.run("salt-key -y -a pending").succeeds();
    pair.wait_for_key("deleted", None);
    pair.wait_for_key("rejected", None);
    pair.wait_for_key("pending", Some(pending.fingerprint()));
    wait_until("the rejection to spread", || pair.b.master.ids(Folder::Rejected) == ["rejected"]);
    wait_until("the pending file to go", || pair.a.master.ids(Folder::Pending).is_empty());
    deleted.run("enroll").fails(75);

    pair.b.master.run("salt-key -y -a rejected --include-rejected").succeeds();
    pair.wait_for_key("rejected", Some(rejected.fingerprint()));
    wait_until("the rejection to be lifted", || pair.a.master.ids(Folder::Rejected).is_empty());
}

#[test]
fn a_key_that_is_pending_on_one_master_is_decided_at_the_other() {
    let Some(pair) = Pair::offline("") else { return };
    let [good, bad] = [(); 2].map(|()| pair.a.key());
    pair.b.master.place(Folder::Pending, "good", &good.public);
    pair.b.master.place(Folder::Pending, "bad", &bad.public);
    wait_until("both to be listed", || pair.a.server.ids("--state pending") == ["bad", "good"]);

    pair.a.server.run("approve good").succeeds();
    pair.a.server.run("decline bad").succeeds();
    pair.wait_for_key("good", Some(good.fingerprint()));
    wait_until("nothing to be pending", || pair.b.master.ids(Folder::Pending).is_empty());
}

#[test]
fn an_overwrite_on_one_master_is_repaired_by_heartbeats_at_the_other() {
    let Some(pair) = Pair::offline(UNHURRIED) else { return };
    let web1 = pair.a.heartbeating("web1", "default");
    pair.b.master.place(Folder::Accepted, "web1", &pair.a.key().public);
    pair.a.server.wait_for_event("web1", "repaired");
    pair.wait_for_key("web1", Some(web1.fingerprint()));
    assert_eq!(pair.a.server.logged("noticed"), [""; 0]);
}

#[test]
fn one_grant_raced_at_both_servers_is_spent_once() {
    let Some(pair) = Pair::offline("") else { return };
    let grant = pair.a.server.grant("web1");
    let machines: Vec<Machine> = (0..20).map(|_| pair.a.machine().with_key()).collect();
    let only_at = |number: usize| {
        let mut token: saltward_proto::Token = grant.parse().unwrap();
        token.contact.servers = vec![token.contact.servers[number % 2].clone()];
        token.encode().expose().to_owned()
    };
    let claims: Vec<_> =
        machines.iter().enumerate().map(|(number, it)| it.start_enrolling(&only_at(number), "")).collect();
    let codes: Vec<_> = claims.into_iter().map(|claim| claim.finish().code.unwrap()).collect();

    assert_eq!(codes.iter().filter(|&&code| code == 77).count(), 19, "{codes:?}");
    let winner = &machines[codes.iter().position(|&code| code == 0).unwrap()];
    pair.sites().iter().for_each(|site| site.assert_accepts("web1", winner));
    assert_eq!(pair.b.server.json("token list")[0]["uses"], 1);
}

#[test]
fn masters_that_share_a_cluster_pki_dir_write_it_once_and_take_nothing_for_an_outside_write() {
    let Some(mut pair) = Pair::new(Salt::V3008, "", |master| {
        let shared = master.sandbox.path("cluster");
        Folder::ALL.iter().for_each(|folder| files::make_dir(&shared.join(folder.name())));
        master.configure(&format!("cluster_id: one\ncluster_pki_dir: {}", shared.display()));
    }) else {
        return;
    };
    let file = pair.a.master.sandbox.path("cluster/minions/web1");
    let holds = |machine: &Machine| files::read(&file) == machine.minion.key().public;
    assert!(holds(&pair.a.enrolled("web1", "default")));
    pair.a.server.stop();
    let rebuilt = [(); 2].map(|()| pair.b.machine().with_key());
    for machine in &rebuilt {
        machine.enroll(&pair.b.server.grant("web1"), "").outcome("replaced");
    }
    pair.a.server.start();
    assert!(holds(&rebuilt[1]));
    assert_eq!(pair.a.server.row("web1")["fingerprint"], rebuilt[1].fingerprint());

    files::remove(&file);
    pair.sites().iter().for_each(|site| site.server.wait_for_state("web1", "retired"));
    assert_eq!(pair.a.server.logged("revoked"), ["web1"]);
    assert_eq!([pair.a.server.logged("noticed"), pair.a.server.logged("disagreed")].concat(), [""; 0]);
}
