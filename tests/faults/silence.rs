//! The server dies at every step of taking a key from a silent machine, after a ping by the real master.

use saltward_tests::{Machine, Salt, Site, run, wait_until};

use crate::operation::{assert_never_surprised, assert_settled};

/// More than either has steps.
const MACHINES: usize = 24;

const SETTINGS: &str = "master-grace = '0s'\nping-timeout = '1s'\nping-interval = 'never'";

/// Machine N is `webN`, alone in the pool `pN`. It was told to heartbeat each second, and never does.
/// `attempt` must return once the step has been taken or the server has died.
fn at_every_step(attempt: impl Fn(&mut Site, usize, &Machine) -> bool) {
    let mut site = Site::live(Salt::V3006, SETTINGS);
    let machines: Vec<_> =
        (1..=MACHINES).map(|step| site.enrolled(&format!("web{step}"), &format!("p{step}"))).collect();
    // The hour's one AES rotation is used up first, or its steps would be counted too.
    site.enrolled("first", "default").run("leave").succeeds();
    site.server.wait_for_no_rotation_owed();
    site.server.stop();
    configure(&site, "");
    site.server.start();

    let survived = (1..).zip(&machines).position(|(step, machine)| !attempt(&mut site, step, machine));
    let steps = survived.expect("more steps than machines");
    assert!(steps > 2, "there are no failpoints; is this a release build?");
    println!("{steps} steps");
    assert_never_surprised(&site);
}

/// With heartbeats so rare, the server writes nothing by the clock.
fn configure(site: &Site, pool: &str) {
    site.server.configure(&format!("heartbeat = '1h'\n{SETTINGS}\n{pool}"));
}

fn has_died(site: &Site) -> bool {
    run(&mut site.server.command("status")).code == Some(69)
}

#[test]
fn the_server_dies_at_every_step_of_the_timers_retirement() {
    at_every_step(|site, step, machine| {
        let id = format!("web{step}");
        site.server.die_at_step(step);
        configure(site, &format!("[pools.p{step}]\nretire-after = '1s'"));
        site.server.reload();
        wait_until("the key or the server to go", || site.master.accepted(&id).is_none() || has_died(site));
        let has_died = site.server.disarm();
        if has_died {
            site.server.start();
        }
        wait_until("the key to go", || site.master.accepted(&id).is_none());
        assert_settled(site, &id, None);

        // It was not mistaken for a key that an operator deleted, which would stay away.
        machine.run("enroll --json").outcome("reinstated");
        has_died
    });
}

#[test]
fn the_server_dies_at_every_step_of_a_replacement_by_row_10() {
    at_every_step(|site, step, old| {
        let (id, new) = (format!("web{step}"), site.machine().with_key());
        let token = site.server.token(&format!("--match {id} --pool p{step}"));
        configure(site, &format!("[pools.p{step}]\nreplace-after = '1s'"));
        site.server.stop();
        site.server.start();
        site.server.die_at_step(step);
        let mut claim = new.start_enrolling(&token, &format!("--id {id}"));
        wait_until("the claim or the server to end", || !claim.is_running() || has_died(site));
        let accepted = site.master.accepted(&id);
        assert!(
            [old, &new].iter().any(|machine| accepted == Some(machine.fingerprint())),
            "{id} has {accepted:?}"
        );

        let has_died = site.server.disarm();
        if has_died {
            site.server.start();
        }
        claim.finish().succeeds();
        assert_settled(site, &id, Some(&new.fingerprint()));
        assert_eq!(site.server.logged("replaced").iter().filter(|&other| *other == id).count(), 1);
        has_died
    });
}
