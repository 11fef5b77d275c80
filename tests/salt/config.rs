//! server.toml and agent.toml.

use saltward_tests::{Site, files, run, wait_until};

#[test]
fn an_unknown_setting_is_an_error_that_names_its_line() {
    let mut site = Site::offline("");
    site.server.run("check-config").succeeds();
    site.server.stop();
    files::write(&site.server.config_file(), "heartbeat = '30s'\n\n[pools.web]\nretire-aftr = '1h'\n");
    site.server.run("check-config").fails(78).says("retire-aftr").says("line 4");
    run(&mut site.server.serve_command()).fails(78).says("retire-aftr").says("line 4");

    let machine = site.machine();
    machine.run("check-config").succeeds();
    files::write(&machine.config_file(), "# A comment.\nrestart-minon = []\n");
    machine.run("check-config").fails(78).says("restart-minon").says("line 2");
}

#[test]
fn a_reload_takes_a_good_config_and_outlives_a_bad_one() {
    let site = Site::offline("");
    let pools = || site.server.run("pool list").succeeds();
    site.server.configure("[pools.web]\nretire-after = '42m'");
    site.server.reload();
    wait_until("the new pool", || pools().mentions("42m"));

    files::write(&site.server.config_file(), "no-such-setting = true\n");
    site.server.reload();
    wait_until("the complaint", || files::count(&site.server.log_file(), "no-such-setting") > 0);
    pools().says("42m");
}
