//! Proofs, TPMs, inventories and notices of a shutdown, each begun at one server and finished at the other.

use saltward_proto::Token;
use saltward_tests::{Issuer, Salt, Sandbox, Site, Tpm, wait_until};

use crate::pair::Pair;

/// A public token that names only that site's server.
fn token_of(site: &Site) -> String {
    let mut token: Token = site.server.token("--public").parse().unwrap();
    token.contact.servers.truncate(1);
    token.encode().expose().to_owned()
}

#[test]
fn what_one_server_learns_of_a_machine_the_other_acts_on() {
    let issuer = Issuer::new(&Sandbox::default());
    let settings = format!("[pools.web]\nretire-when-gone = true\n{}", issuer.minion_rule());
    let Some(pair) = Pair::live(Salt::V3008, &settings) else { return };
    let Some(tpm) = Tpm::start(&pair.a.master.sandbox) else { return };
    let [at_a, at_b] = pair.sites().map(token_of);

    let first = tpm.fit(pair.a.machine().with_key());
    first.enroll(&at_a, &format!("--id web1 {}", issuer.flag("web1", "i-web1"))).outcome("accepted");
    first.run("announce-shutdown").succeeds();
    wait_until("b to know of the shutdown", || pair.b.server.has_flag("web1", "shut-down"));
    let second = tpm.fit(pair.a.machine().with_key());
    second.enroll(&at_b, "--id web1 --wait 0s").outcome("replaced");
    pair.wait_for_key("web1", Some(second.fingerprint()));

    for id in ["web2", "web3"] {
        pair.a
            .machine()
            .with_key()
            .enroll(&at_b, &format!("--id {id} {}", issuer.flag(id, &format!("i-{id}"))))
            .outcome("accepted");
    }
    pair.b.server.report("lab", &[("web1", "stopped"), ("web2", "gone")]).succeeds();
    assert!(pair.a.server.has_flag("web1", "stopped"));
    pair.wait_for_key("web2", None);
    pair.a.server.report("lab", &[]).fails(77);
    pair.b.server.wait_for_problem("bad-inventory");

    pair.b.server.run("retire web3").succeeds();
    pair.a
        .machine()
        .with_key()
        .enroll(&at_a, &format!("--id web3 {}", issuer.flag("web3", "i-web3")))
        .fails(75)
        .says("was retired");
}
