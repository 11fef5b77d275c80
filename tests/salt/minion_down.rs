//! An agent that heartbeats beside a minion that does not work.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};
use saltward_tests::{Metrics, Salt, Site, UNHURRIED, files, wait_until};

on_salt!(a_dead_minion_is_flagged_once_and_restarts_flag_nothing: V3006, V3008);
fn a_dead_minion_is_flagged_once_and_restarts_flag_nothing(salt: Salt) {
    let metrics = Metrics::default();
    let mut site = Site::live(salt, &format!("{UNHURRIED}\nminion-grace = '15s'\n{}", metrics.setting()));
    let (mut web1, mut web2) = (site.working("web1", "default"), site.enrolled("web2", "default"));
    // The first has started long after its agent, which may count.
    wait_until("web1 to be in order", || !site.server.has_flag("web1", "minion-down"));
    let flagged =
        |site: &Site, id: &str| site.server.logged("minion-down").iter().filter(|it| *it == id).count();
    let before = flagged(&site, "web1");

    web1.minion.stop();
    site.server.wait_for_heartbeats("web1", 1);
    web1.minion.sign_in();
    web2.start_agent();
    site.server.wait_for_event("web2", "minion-down");
    assert!(site.server.has_flag("web2", "minion-down"));
    assert_eq!(site.server.row("web2")["state"], "alive");
    site.server.run("status").exits(1).says("minion-down: the agent heartbeats on web2,");
    site.server.run("show web2").says("systemctl restart salt-minion");
    assert_eq!((web1.problems(), web2.problems()), (vec![], vec!["minion-down".to_owned()]));
    assert_eq!(metrics.value("minions_down"), Some(1));

    // Neither a new key, a job that cron runs there, nor a restart of the master or the server changes anything.
    site.server.run("rotate web2").succeeds();
    web2.minion.call("test.ping");
    site.master.stop();
    site.server.wait_for_heartbeats("web2", 1);
    site.master.start();
    site.server.stop();
    site.server.start();
    site.master.wait_for_ping("web1");
    assert!(site.server.has_flag("web2", "minion-down"));
    assert!(!site.server.logged("minion-up").contains(&"web2".into()));

    web2.minion.sign_in();
    site.server.wait_for_event("web2", "minion-up");
    assert!(!site.server.has_flag("web2", "minion-down") && web2.problems().is_empty());
    assert_eq!([flagged(&site, "web1"), flagged(&site, "web2")], [before, 1]);

    let frozen = Pid::from_raw(files::read(&web1.root.join("minion.pid")).trim().parse().unwrap());
    killpg(getpgid(Some(frozen)).unwrap(), Signal::SIGSTOP).unwrap();
    wait_until("the frozen minion to be flagged", || site.server.has_flag("web1", "minion-down"));
}
