//! Getting a registry into PostgreSQL and out again, and what is refused on the way.

use saltward_tests::postgres::PASSWORD;
use saltward_tests::{Postgres, Site, files, run, wait_until};

use crate::pair::{Pair, with_database};

#[test]
fn a_registry_is_migrated_whole_and_a_backup_brings_it_back() {
    let mut site = Site::offline("");
    let Some(database) = Postgres::start(&site.master.sandbox) else { return };
    let _machines = ["007", "protected", "banned", "retired"].map(|id| site.enrolled(id, "web"));
    for order in ["protect protected", "ban banned", "retire retired"] {
        site.server.run(order).succeeds();
    }
    site.machine().with_key().enroll(&site.server.token("--public"), "--id held").fails(75);
    let grant = site.server.grant("later");
    site.server.wait_for_state("protected", "silent");
    let everything = |site: &Site| {
        ["list", "list --state retired", "token list", "log"].map(|line| site.server.json(line))
    };
    let before = everything(&site);

    let to = format!("migrate --to {}", database.url().replace(&format!(":{PASSWORD}"), ""));
    let migrate = |site: &Site| run(site.server.command(&to).env("PGPASSWORD", PASSWORD));
    migrate(&site).fails(1).says("Stop it first");
    site.server.stop();
    let refused = site.server.run(&format!("migrate --to {}", database.url())).fails(2);
    assert!(!refused.stderr.contains(PASSWORD));
    site.server.configure(&with_database(&database.url(), ""));
    run(&mut site.server.serve_command()).fails(78).says("saltward migrate");
    migrate(&site).succeeds().says("copied");
    migrate(&site).succeeds().says("already");
    site.server.start();
    assert_eq!(everything(&site), before);

    site.server.run("backup backup.db").succeeds();
    site.machine().with_key().enroll(&grant, "").outcome("accepted");
    site.server.run("retire later").succeeds();
    site.server.stop();
    assert!(!files::read(&site.server.log_file()).contains(PASSWORD));
    site.server.configure("");
    run(&mut site.server.serve_command()).fails(78).says("moved to PostgreSQL");

    files::remove(&site.server.state_dir());
    files::make_dir(&site.server.state_dir());
    std::fs::copy(site.master.sandbox.path("backup.db"), site.server.state_dir().join("registry.db"))
        .unwrap();
    site.server.configure(&with_database(&database.create("restored"), ""));
    site.server.run("migrate").succeeds();
    site.server.start();
    assert_eq!(everything(&site), before);
    let machine = site.machine().with_key();
    machine.enroll(&grant, "").fails(75);
    site.server.run("resume").succeeds();
    machine.enroll(&grant, "").outcome("accepted");
}

#[test]
fn another_deployments_database_is_not_migrated_into() {
    let mut site = Site::offline("");
    let Some(database) = Postgres::start(&site.master.sandbox) else { return };
    let settings = with_database(&database.url(), "");
    let _other = Site::offline(&settings);
    site.server.stop();
    site.server.configure(&settings);
    site.server.run("migrate").fails(77).says("another registry");
}

#[test]
fn a_database_that_cannot_be_trusted_or_used_is_named_without_its_password() {
    let mut site = Site::offline("");
    let Some(database) = Postgres::start(&site.master.sandbox) else { return };
    site.server.stop();
    let url = database.url();
    for (url, code, cause) in [
        (url.replace("/ca.pem", "/other-ca.pem"), 78, "certificate"),
        (url.replace("127.0.0.1", "localhost"), 78, "certificate"),
        (url.replace("/ca.pem", "/none.pem"), 78, "none.pem"),
        (url.replace(PASSWORD, &format!("{PASSWORD}x")), 78, "password"),
        (format!("{url}&sslmode=disable"), 78, "no encryption"),
        (format!("{url}&sslmode=prefer"), 78, "sslmode"),
        (database.url_through(saltward_tests::free_port()), 69, "refused"),
    ] {
        site.server.configure(&with_database(&url, ""));
        assert!(!run(&mut site.server.serve_command()).fails(code).says(cause).mentions(PASSWORD));
    }
}

#[test]
fn a_database_that_goes_back_in_time_does_not_give_an_id_back_to_its_old_key() {
    // So that the old machine counts as alive throughout.
    let Some(mut pair) = Pair::offline("heartbeat = '1h'") else { return };
    pair.a.enrolled("web1", "default");
    pair.b.server.wait_for_state("web1", "alive");
    pair.database.crash();
    let in_its_folder = |pair: &Pair, line: &str| {
        run(pair.a.master.sandbox.command("sh").args(["-ec", line]).current_dir(&pair.database.dir))
            .succeeds()
    };
    in_its_folder(&pair, "cp -a data earlier");
    pair.database.restart();
    wait_until("the server to be back", || run(&mut pair.b.server.command("list")).code == Some(0));
    let new = pair.a.machine().with_key();
    new.enroll(&pair.b.server.grant("web1"), "").outcome("replaced");
    pair.wait_for_key("web1", Some(new.fingerprint()));

    pair.database.crash();
    in_its_folder(&pair, "rm -r data; mv earlier data");
    pair.database.restart();
    wait_until("the difference to be judged", || {
        run(&mut pair.a.server.command("log web1")).mentions("disagreed")
    });
    pair.sites().iter().for_each(|site| site.assert_accepts("web1", &new));
    assert_eq!([pair.a.server.logged("overwritten"), pair.a.server.logged("repaired")].concat(), [""; 0]);
}
