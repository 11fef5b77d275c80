//! When saltward cannot tell the dead from the living, it retires nobody.
//!
//! Each test ends with a dead machine being retired, which shows that retirement was live all along.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files, skip, strings, wait_until};

on_salt!(nothing_is_retired_while_the_master_is_stopped: V3006, V3008);
fn nothing_is_retired_while_the_master_is_stopped(salt: Salt) {
    let settings = "master-grace = '15s'\nping-timeout = '10s'\n[pools.web]\nretire-after = '4s'";
    let mut site = Site::live(salt, settings);
    let _witness = site.heartbeating("witness", "default");
    let (mut alive, dead) = (site.working("alive", "web"), site.heartbeating("dead", "web"));
    site.master.stop();
    alive.kill_agent();
    drop(dead);

    site.server.wait_for_problem("master-down");
    site.server.wait_for_heartbeats("witness", 18);
    assert_eq!(site.server.status()["salt_master"], "down");
    assert_eq!(site.master.ids(Folder::Accepted), ["alive", "dead", "witness"]);

    site.master.start();
    site.server.wait_for_state("dead", "retired");
    assert_eq!(site.server.logged("retired"), ["dead"]);
    site.assert_accepts("alive", &alive);
}

on_salt!(time_while_the_server_was_stopped_is_not_silence: V3006, V3008);
fn time_while_the_server_was_stopped_is_not_silence(salt: Salt) {
    let retire_after = Duration::from_secs(20);
    let mut site = Site::live(salt, &format!("[pools.web]\nretire-after = '{retire_after:?}'"));
    let enrolled = Instant::now();
    site.enrolled("web1", "web");
    site.server.stop();

    let stopped = Instant::now();
    wait_until("more than retire-after to pass", || stopped.elapsed() > retire_after);
    let downtime = stopped.elapsed();
    site.server.start();
    site.server.wait_for_state("web1", "retired");
    // A slow machine can only make this larger.
    let watched = enrolled.elapsed() - downtime;
    assert!(watched >= retire_after, "retired after being watched for {watched:?}");
}

on_salt!(the_brake_holds_when_every_agent_is_cut_off: V3006, V3008);
fn the_brake_holds_when_every_agent_is_cut_off(salt: Salt) {
    let pools = "[pools.web]\nretire-after = '8s'\n[pools.db]\nretire-after = '8s'";
    let site = Site::live(salt, &format!("ping-timeout = '10s'\n{pools}"));
    let mut fleet: Vec<_> = (0..12).map(|number| site.enrolled(&format!("web{number}"), "default")).collect();
    fleet.iter_mut().for_each(|machine| machine.start_agent());
    site.server.wait_for_heartbeats("web11", 3);
    wait_until("all to be alive", || site.server.ids("--state alive").len() == 12);
    site.server.run("pool set web --match web*").succeeds();

    fleet.iter_mut().for_each(|machine| machine.kill_agent());
    site.server.wait_for_problem("brake");
    site.enrolled("control", "db");
    site.server.wait_for_state("control", "retired");
    assert_eq!(site.server.logged("retired"), ["control"]);
    site.server.run("status").exits(1).says("saltward resume");

    // It lifts by itself when they return, and is set again when they go again.
    site.server.run("pause").succeeds();
    fleet.iter_mut().for_each(|machine| machine.start_agent());
    wait_until("the brake to lift", || site.server.problem("brake").is_none());
    wait_until("all to be alive", || site.server.ids("--state alive").len() == 12);
    fleet.iter_mut().for_each(|machine| machine.kill_agent());
    site.server.wait_for_problem("brake");
    wait_until("all to be silent", || site.server.ids("--state silent").len() == 12);

    // Even once the brake is overruled, a minion that answers Salt keeps its key.
    fleet[1].minion.sign_in();
    site.master.wait_for_ping("web1");
    fleet[0].start_agent();
    site.server.wait_for_state("web0", "alive");
    site.server.run("resume").succeeds();
    wait_until("the dead to be retired", || site.master.ids(Folder::Accepted) == ["web0", "web1"]);
}

fn libfaketime() -> Option<PathBuf> {
    let lib = Path::new("/usr/lib");
    let candidates =
        files::names(lib).into_iter().map(|dir| lib.join(dir).join("faketime/libfaketimeMT.so.1"));
    candidates.into_iter().find(|path| path.exists())
}

on_salt!(a_wall_clock_that_jumps_a_year_retires_no_live_machine: V3006, V3008);
fn a_wall_clock_that_jumps_a_year_retires_no_live_machine(salt: Salt) {
    let Some(libfaketime) = libfaketime() else { return skip("it needs libfaketime") };
    let sandbox = Sandbox::default();
    let master = Master::new(&sandbox, salt).started();
    // Python's `time.sleep` fails under libfaketime, so Salt's commands keep the true time.
    let bin = sandbox.new_dir("bin");
    for name in ["salt", "salt-run"] {
        let real = master.venv.join("bin").join(name);
        files::write_script(&bin.join(name), &format!("unset LD_PRELOAD\nexec '{}' \"$@\"", real.display()));
    }
    let pools = "[pools.quick]\nretire-after = '4s'\n[pools.patient]\nretire-after = '1h'";
    let mut server = Server::new(&master, &format!("salt-bin-dir = '{}'\n{pools}", bin.display()));

    let clock = sandbox.path("clock");
    let set_clock = |offset: &str| {
        // It is read at every call, so it must never be seen half written.
        files::write(&sandbox.path("next-clock"), offset);
        std::fs::rename(sandbox.path("next-clock"), &clock).unwrap();
    };
    set_clock("+0");
    let mut serve = server.serve_command();
    serve.env("LD_PRELOAD", libfaketime).env("FAKETIME_TIMESTAMP_FILE", &clock).env("FAKETIME_NO_CACHE", "1");
    server.start_as(serve.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1"));
    let site = Site { server, master };
    let _alive = site.heartbeating("alive", "patient");
    drop(site.heartbeating("rebooting", "patient"));
    let year = || strings(&site.server.json("log"), "time").last().unwrap()[..4].parse::<i32>().unwrap();
    let this_year = year();

    for (control, offset, direction) in [("ahead", "+366d", 1), ("behind", "-366d", -1)] {
        set_clock(offset);
        site.enrolled(control, "quick");
        site.server.wait_for_state(control, "retired");
        assert_eq!((year() - this_year).signum(), direction, "the server's clock did not move");
        assert_eq!(site.server.ids("--unseen-for 1h"), [""; 0]);
    }
    assert_eq!(site.server.logged("retired"), ["ahead", "behind"]);
    site.server.wait_for_state("alive", "alive");
}

on_salt!(a_lost_registry_adopts_every_key_and_removes_none: V3006, V3008);
fn a_lost_registry_adopts_every_key_and_removes_none(salt: Salt) {
    let mut site = Site::live(salt, "");
    let _alive = site.heartbeating("alive", "default");
    site.enrolled("off", "default");
    site.server.stop();
    let state = site.server.state_dir();
    for name in files::names(&state).iter().filter(|name| name.starts_with("registry.db")) {
        files::remove(&state.join(name));
    }
    site.server.configure("[pools.default]\nretire-after = '8s'");
    site.server.start();

    site.server.wait_for_state("alive", "alive");
    site.enrolled("control", "default");
    site.server.wait_for_state("control", "retired");
    assert_eq!(site.server.logged("retired"), ["control"]);
    assert_eq!(site.server.ids("--state unmanaged"), ["off"]);
}
