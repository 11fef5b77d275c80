//! `minion_master.pub` and `master`: failover, moves, pins and load balancers.

use std::net::{TcpListener, TcpStream};

use saltward_tests::{Folder, Machine, Master, Salt, Sandbox, Site, files, free_port, wait_until};

use crate::{still_signs_in, working_without_saltward};

/// A master that saltward does not know, on the same ports of another address. It has not been started.
fn stranger_beside(first: &Master, salt: Salt) -> Master {
    let other = Master::new(&first.sandbox, salt);
    let ports =
        format!("interface: 127.0.0.2\npublish_port: {}\nret_port: {}\n", first.publish_port, first.ret_port);
    files::write(&other.config_dir().join("master.d/beside.conf"), &ports);
    other
}

fn trusted(machine: &Machine) -> String {
    saltward_tests::fingerprint(&files::read(&machine.minion.master_key_file()))
}

fn key_of(master: &Master) -> String {
    saltward_tests::fingerprint(&files::read(&master.pki_dir().join("master.pub")))
}

on_salt!(a_failover_minion_at_a_master_with_another_signed_key_is_left_alone: V3006, V3008);
fn a_failover_minion_at_a_master_with_another_signed_key_is_left_alone(salt: Salt) {
    let ours = Master::new(&Sandbox::default(), salt);
    let (other, signing) = (stranger_beside(&ours, salt), ours.sandbox.key());
    let [ours, other] = [ours, other].map(|master| {
        master.configure("master_sign_pubkey: True");
        files::write(&master.pki_dir().join("master_sign.pem"), &signing.private);
        files::write(&master.pki_dir().join("master_sign.pub"), &signing.public);
        master.started()
    });
    let site = Site::around(ours, "");
    let mut machine = site.machine().with_key();
    machine.minion.overrule("master: [127.0.0.2, 127.0.0.1]\nmaster_type: failover\nretry_dns: 0\nverify_master_pubkey_sign: True");
    machine.enroll(&site.server.grant("web1"), "").fails(78).says("master_sign.pub");
    files::write(&machine.minion.pki_dir().join("master_sign.pub"), &signing.public);
    machine.run("enroll").succeeds();
    assert!(!machine.minion.master_key_file().exists(), "a cached key would skip the signature check");

    other.place(Folder::Accepted, "web1", &machine.minion.key().public);
    machine.start_agent();
    machine.minion.sign_in();
    other.wait_for_ping("web1");
    site.server.wait_for_heartbeats("web1", 4);
    assert_eq!(
        (trusted(&machine), machine.minion.restarts(), machine.problems()),
        (key_of(&other), 0, vec![])
    );
    // The other master would never learn of a new key.
    machine.run("rotate").fails(78).says("other-master");

    machine.minion.overrule("verify_master_pubkey_sign: True");
    still_signs_in(&site, &mut machine, "web1");
}

#[test]
fn a_move_to_another_master_stands() {
    let site = Site::live(Salt::V3007, "");
    let other = stranger_beside(&site.master, Salt::V3007).started();
    let mut machine = site.working("web1", "default");
    other.place(Folder::Accepted, "web1", &machine.minion.key().public);
    machine.minion.overrule("master: 127.0.0.2");
    files::remove(&machine.minion.master_key_file());
    machine.minion.sign_in();

    site.server.wait_for_problem("cannot-sign-in");
    assert_eq!(machine.problems(), ["other-master"]);
    machine.run("enroll").fails(78).says("another master");
    machine.run("rotate").fails(78);
    machine.run("enroll --if-needed").succeeds();
    site.server.wait_for_heartbeats("web1", 3);
    assert_eq!((trusted(&machine), machine.minion.restarts()), (key_of(&other), 0));
    other.wait_for_ping("web1");
}

#[test]
fn a_rebuilt_masters_key_reaches_a_minion_that_knows_it_by_another_name() {
    let mut site = Site::offline("");
    let mut machine = site.machine().with_key();
    machine.minion.overrule("master: 127.0.0.3");
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    machine.start_agent();
    site.server.stop();
    files::write(&site.master.pki_dir().join("master.pub"), &site.key().public);
    site.server.start();
    wait_until("a restart", || machine.minion.restarts() == 1);
    assert_eq!(trusted(&machine), key_of(&site.master));
}

on_salt!(a_master_finger_is_followed_and_a_wrong_one_is_named: V3006, V3008);
fn a_master_finger_is_followed_and_a_wrong_one_is_named(salt: Salt) {
    let site = Site::live(salt, "");
    let mut machine = site.machine().with_key();
    machine.minion.overrule(&format!("master_finger: '{}'", site.key().fingerprint()));
    machine.enroll(&site.server.grant("web1"), "").fails(78).says("master_finger");
    machine.run("status").exits(1).says("master_finger");
    site.server.run("show web1").says("master_finger");
    assert!(!machine.minion.master_key_file().exists());

    let pinned = key_of(&site.master);
    machine.minion.overrule(&format!("master_finger: '{pinned}'"));
    machine.run("enroll").succeeds();
    still_signs_in(&site, &mut machine, "web1");
}

/// Passes one port of 127.0.0.4 on to the server, for as long as the tests run.
fn load_balancer(server_port: u16) -> String {
    let listener = TcpListener::bind(("127.0.0.4", free_port())).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Write))
                });
            }
        }
    });
    address
}

#[test]
fn a_load_balancers_address_does_not_become_salts_master() {
    let mut site = Site::live(Salt::V3008, "");
    site.server.stop();
    let serve = format!(
        "serve --listen 127.0.0.1:{} --advertise {}",
        site.server.port,
        load_balancer(site.server.port)
    );
    site.server.start_as(&mut site.server.command(&serve));
    site.server.wait_for_master_up();
    let mut machine = site.machine().with_key();
    let config = machine.minion.config_dir().join("minion");
    let lines: Vec<_> = files::read(&config)
        .lines()
        .filter(|line| !line.starts_with("master"))
        .map(|line| format!("{line}\n"))
        .collect();
    files::write(&config, &lines.concat());

    machine.enroll(&site.server.grant("web1"), "").fails(78).says("minion-master");
    assert_eq!(files::count(&machine.minion.config_dir().join("minion.d/saltward.conf"), "master:"), 0);

    site.server.configure("minion-master = ['127.0.0.1']");
    site.server.reload();
    wait_until("the reload", || files::count(&site.server.log_file(), "reloaded the settings") == 1);
    machine.run("enroll").succeeds();
    still_signs_in(&site, &mut machine, "web1");
}

#[test]
fn a_wrong_master_port_is_named() {
    let site = Site::live(Salt::V3008, "");
    let machine = working_without_saltward(&site, "web1");
    site.server.wait_for_master_up();
    machine.enroll(&site.server.token("--public"), "").outcome("adopted");
    machine.minion.overrule(&format!("master_port: {}", free_port()));
    assert_eq!(machine.problems(), ["master-port"]);
}
