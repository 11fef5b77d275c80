//! Salt, salt-cloud and other masters write the key store while saltward does.

use std::fs::File;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use saltward_tests::{
    Folder, Master, Postgres, Salt, Sandbox, Server, Site, files, fingerprint, free_port, public_key,
    wait_until,
};
use serde_json::json;

use crate::fleet::{claimant, gets_pillar, has_file, master_with_pillar, own_site};

#[test]
fn a_key_that_is_written_in_place_at_any_step_of_a_bulk_retirement_stays_or_is_archived() {
    let site = Site::offline("");
    site.master.place(Folder::Accepted, "bystander", &public_key(0));
    let mut keys = (1..).map(public_key);
    let mut written = Vec::new();
    for step in 1.. {
        let glob = format!("step{step}-*");
        let ids = ["a", "b", "c"].map(|letter| format!("step{step}-{letter}"));
        for id in &ids {
            site.master.place(Folder::Accepted, id, &keys.next().unwrap());
        }
        wait_until("the keys to be listed", || site.server.ids(&format!("--match {glob}")) == ids);

        let mut has_paused = false;
        let retirement = site.server.run_paused_at(step, &format!("retire --match {glob} --yes"), || {
            has_paused = true;
            // As salt-cloud does.
            for id in &ids {
                let key = keys.next().unwrap();
                site.master.place(Folder::Accepted, id, &key);
                written.push((id.clone(), fingerprint(&key)));
            }
        });
        if !has_paused {
            retirement.succeeds();
            assert!(ids.iter().all(|id| site.master.accepted(id).is_none()));
            assert!(step > ids.len(), "each removal is a step");
            break;
        }
    }

    let mut lost = Vec::new();
    for (id, fingerprint) in &written {
        if site.master.accepted(id).as_ref() != Some(fingerprint) {
            site.server.run(&format!("restore {id} --fingerprint {fingerprint} --replace --yes"));
        }
        if site.master.accepted(id).as_ref() != Some(fingerprint) {
            lost.push(id);
        }
    }
    assert!(lost.is_empty(), "{} of {} keys are lost: {lost:?}", lost.len(), written.len());
}

/// A sign-in that found its id free an instant ago. Salt 3008 then removes the id's accepted file, and writes a
/// pending one. Here the removal comes first, so that the master takes that branch whenever the request arrives.
/// It is sent when the pipe closes, since `salt-call` would take seconds to start.
const LATE_SIGN_IN: &str = "
import msgpack, pathlib, sys, zmq
pipe, port, accepted, minion, key = sys.argv[1:]
socket = zmq.Context().socket(zmq.REQ)
socket.connect(f'tcp://127.0.0.1:{port}')
load = {'cmd': '_auth', 'id': minion, 'pub': key.strip(), 'nonce': '0' * 32}
open(pipe).read()
pathlib.Path(accepted).unlink(missing_ok=True)
socket.send(msgpack.packb({'enc': 'clear', 'load': load, 'version': 3}))
socket.recv()
";

#[test]
fn an_admitted_key_stands_when_another_key_signs_in_at_any_step() {
    let site = own_site(Salt::V3008, "");
    let bus = site.master.bus();
    site.server.wait_for_master_up();
    let pipe = site.master.root.join("go");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let port = site.master.ret_port.to_string();

    let mut admitted = Vec::new();
    for step in 1.. {
        let id = format!("step{step}");
        let machine = claimant(&site, &id);
        let accepted = site.master.folder(Folder::Accepted).join(&id);
        let other_key = public_key(step);
        let arguments = [pipe.to_str().unwrap(), &port, accepted.to_str().unwrap(), &id, &other_key];
        let admit = format!("admit {id} --public-key {}", machine.minion.pub_file().display());

        let has_paused = std::thread::scope(|scope| {
            let sender = scope.spawn(|| site.master.python(LATE_SIGN_IN, &arguments).succeeds());
            let mut waiting = Some((File::options().write(true).open(&pipe).unwrap(), sender));
            let mut sign_in = || {
                let Some((trigger, sender)) = waiting.take() else { return };
                drop(trigger);
                sender.join().unwrap();
            };
            let mut has_paused = false;
            let admission = site.server.run_paused_at(step, &admit, || {
                has_paused = true;
                sign_in();
            });
            // Past the last step, the sign-in lands just after `admit` has returned.
            sign_in();
            admission.succeeds();
            has_paused
        });
        bus.wait_for("salt/auth", |event| event["id"] == id && event["act"] == "pend");
        wait_until(&format!("the admitted key of {id} to stand alone"), || {
            site.master.accepted(&id) == Some(machine.fingerprint()) && !has_file(&site, Folder::Pending, &id)
        });
        admitted.push((id, machine));
        if !has_paused {
            break;
        }
    }

    assert!(admitted.len() > 3, "a decision, a write and its record are steps");
    for (id, machine) in &admitted {
        site.assert_accepts(id, machine);
    }
    // A sign-in takes seconds, so only those before, during and after the write are tried.
    for index in [0, admitted.len() / 2, admitted.len() - 1] {
        let (id, machine) = &admitted[index];
        assert!(gets_pillar(machine, id));
    }
}

/// Two running masters that share a `cluster_pki_dir`, and pass their events to each other.
fn start_cluster(sandbox: &Sandbox) -> [Master; 2] {
    let shared = sandbox.path("cluster");
    files::make_dir(&shared.join("peers"));
    let pool_port = free_port();
    let mut masters = [("127.0.0.1", "127.0.0.2"), ("127.0.0.2", "127.0.0.1")].map(|(own, peer)| {
        let master = master_with_pillar(sandbox, Salt::V3008);
        let config = format!(
            "id: {own}\ninterface: {own}\ncluster_id: all\ncluster_peers: [{peer}]\n\
             cluster_pki_dir: {}\ncluster_pool_port: {pool_port}\ncluster_secret: shared\nrotate_aes_key: False\n",
            shared.display()
        );
        files::write(&master.config_dir().join("master.d/cluster.conf"), &config);
        master
    });
    // The first makes the cluster's key.
    for master in &mut masters {
        master.start();
    }
    masters
}

/// Returns once the peer has applied every event that `master` has fired so far.
///
/// It takes them in order, so this sends it one more, which makes it write a denied file.
fn wait_for_peer(master: &Master, marker: &str) {
    let event = json!({ "act": "deny", "id": marker, "pub": public_key(1000) });
    let file = master.sandbox.path("cluster/minions_denied").join(marker);
    wait_until("the peer to apply an event", || {
        // Until the masters have found each other, an event is lost.
        if !file.exists() {
            master.run(&format!("salt-run event.send salt/key '{event}'")).succeeds();
        }
        file.exists()
    });
}

#[test]
fn a_key_that_is_restored_just_after_a_bulk_retirement_is_not_deleted_by_a_cluster_peer() {
    let sandbox = Sandbox::default();
    let Some(database) = Postgres::start(&sandbox) else { return };
    let [first, second] = start_cluster(&sandbox);
    wait_for_peer(&first, "joined");
    let accepted = sandbox.path("cluster/minions");
    for number in 0..299 {
        files::write(&accepted.join(format!("web{number:03}")), &public_key(number));
    }
    let settings = format!("database = '{}'\nping-interval = 'never'", database.url());
    let site = Site::around(first, &settings);
    let mut peer = Server::new(&second, &settings);
    files::write(&peer.identity_file(), &files::read(&site.server.identity_file()));
    peer.start();
    let machine = claimant(&site, "web299");
    files::write(&accepted.join("web299"), &machine.minion.key().public);
    wait_until("all keys to be listed", || site.server.ids("--state unmanaged").len() == 300);
    site.server.wait_for_master_up();
    let bus = site.master.bus();

    // The peer gets to the events of the retirement only after the restore.
    second.while_frozen(|| {
        site.server.run("retire --match web* --yes").succeeds();
        site.server.run("restore web299").succeeds();
    });
    bus.wait_for("saltward/restored", |event| event["id"] == "web299");
    wait_for_peer(&site.master, "drained");

    assert_eq!(files::names(&accepted), ["web299"]);
    assert!(gets_pillar(&machine, "web299"));
    assert_eq!(peer.row("web299")["fingerprint"], machine.fingerprint());
}
