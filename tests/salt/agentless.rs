//! A fleet with no agent at all.

use saltward_tests::{Folder, Salt, Site, strings, wait_until};

on_salt!(last_seen_follows_the_event_bus_across_a_master_restart: V3006, V3008);
fn last_seen_follows_the_event_bus_across_a_master_restart(salt: Salt) {
    let mut site = Site::live(salt, "");
    let mut machine = site.agentless("web1");
    site.agentless("ghost");
    site.server.wait_for_state("web1", "unmanaged");
    machine.minion.sign_in();

    // Twice, since the server's own ping could account for once.
    let is_seen_at_its_jobs = |site: &Site| {
        for _ in 0..2 {
            let before = site.server.last_seen("web1");
            wait_until("a job to count", || {
                site.master.answers_ping("web1") && site.server.last_seen("web1") > before
            });
        }
    };
    is_seen_at_its_jobs(&site);
    site.master.stop();
    site.master.start();
    is_seen_at_its_jobs(&site);
    assert_eq!(site.server.last_seen("ghost"), None);
}

#[test]
fn an_idle_minion_is_seen_by_the_regular_ping() {
    let site = Site::live(Salt::V3007, "ping-interval = '4s'");
    let mut machine = site.agentless("web1");
    site.agentless("ghost");
    machine.minion.sign_in();

    site.server.wait_for_heartbeats("web1", 4);
    wait_until("only the ghost to be unseen", || site.server.ids("--unseen-for 12s") == ["ghost"]);
}

on_salt!(prune_removes_only_the_dead_and_can_be_undone: V3006, V3008);
fn prune_removes_only_the_dead_and_can_be_undone(salt: Salt) {
    let site = Site::live(salt, "ping-timeout = '8s'");
    let all = ["db1", "web-dead", "web-excluded", "web-idle", "web-off", "web-protected"];
    let [_, dead, _, mut idle, mut off, _] = all.map(|id| site.agentless(id));
    idle.minion.sign_in();
    site.server.wait_for_state("web-protected", "unmanaged");
    site.server.run("protect web-protected").succeeds();
    site.server.wait_for_master_up();
    wait_until("all to be unseen", || site.server.ids("--unseen-for 4s") == all);
    let prune = |arguments: &str| {
        let line = format!("prune --json --unseen-for 3s --match web-* --exclude *-excluded {arguments}");
        let report = site.server.run(&line).succeeds().says("pinging").json();
        let mut changed = strings(&report["changed"], "id");
        changed.sort();
        assert_eq!(changed, ["web-dead", "web-off"]);
        report
    };

    assert_eq!(prune("")["dry_run"], true);
    assert_eq!(site.master.ids(Folder::Accepted), all);
    assert_eq!(prune("--yes")["dry_run"], false);
    assert_eq!(site.master.ids(Folder::Accepted), ["db1", "web-excluded", "web-idle", "web-protected"]);

    off.minion.sign_in();
    site.master.wait_for_ping("web-off");
    assert_eq!(site.server.logged("reinstated"), ["web-off"]);

    site.server.run("restore --since 1h").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), all);
    site.assert_accepts("web-dead", &dead);
}

#[test]
fn prune_removes_nothing_when_the_master_cannot_be_asked() {
    let site = Site::offline("");
    site.agentless("web1");
    wait_until("web1 to be unseen", || site.server.ids("--unseen-for 4s") == ["web1"]);
    assert_ne!(site.server.run("prune --unseen-for 3s --yes").says("master").code, Some(0));
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
}
