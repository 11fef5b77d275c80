//! What commands tell an operator is true, and leads to the next step.

use saltward_tests::{
    Folder, Master, Salt, Sandbox, Server, Site, files, fingerprint, public_key, run, strings, wait_until,
};

on_salt!(a_rebuild_with_no_agent_is_logged_announced_and_dated: V3006, V3008);
fn a_rebuild_with_no_agent_is_logged_announced_and_dated(salt: Salt) {
    let site = Site::live(salt, "");
    let bus = site.master.bus();
    site.master.place(Folder::Accepted, "web1", &public_key(1));
    site.server.wait_for_state("web1", "unmanaged");
    let mut rebuilt = site.machine().with_key();
    rebuilt.minion.configure("id: web1");
    rebuilt.minion.start();

    let event = bus.wait_for("saltward/denied", |event| event["id"] == "web1");
    assert_eq!(event["fingerprint"], rebuilt.fingerprint());
    assert_eq!(site.server.logged("denied"), ["web1"]);
    let since = site.server.json("list --state denied")[0]["asked_at"].as_str().unwrap().to_owned();
    site.server
        .run("show web1")
        .says(format!("in minions_denied since {}", &since[..15]))
        .says("it was denied");
}

#[test]
fn approving_a_key_that_was_just_displaced_names_the_restore_that_works() {
    let site = Site::offline("");
    let old = site.enrolled("web1", "default");
    site.machine().with_key().enroll(&site.server.grant("web1"), "").outcome("replaced");
    let refused =
        site.server.run(&format!("approve web1 --fingerprint {} --json", old.fingerprint())).fails(1).json();
    let (_, restore) = refused["error"]["next"].as_str().unwrap().split_once("run: saltward ").unwrap();
    site.server.run(&format!("{restore} --yes")).succeeds();
    site.assert_accepts("web1", &old);
}

#[test]
fn retiring_an_id_whose_only_key_is_rejected_says_that() {
    let site = Site::offline("");
    site.master.place(Folder::Rejected, "web1", &public_key(1));
    assert!(
        !site.server.run("retire web1").succeeds().says("rejected key stays").mentions("retired already")
    );
    assert_eq!(site.master.ids(Folder::Rejected), ["web1"]);
}

#[test]
fn status_names_pending_keys_and_still_exits_0() {
    let site = Site::offline("");
    site.server.run("status").succeeds().says("nothing is wrong");
    (0..6)
        .for_each(|number| site.master.place(Folder::Pending, &format!("web{number}"), &public_key(number)));
    wait_until("six to be pending", || site.server.ids("--state pending").len() == 6);
    assert!(
        !site
            .server
            .run("status")
            .succeeds()
            .says("6 keys to approve or decline")
            .mentions("nothing is wrong")
    );
}

#[test]
fn resume_says_what_it_lifted_and_how_many_keys_will_go() {
    let site = Site::offline("heartbeat = '4s'\n[pools.web]\nretire-after = '1s'\n[pools.db]");
    for pool in ["web", "db"] {
        (0..10).for_each(|number| drop(site.enrolled(&format!("{pool}{number}"), pool)));
    }
    let braked = || {
        let pools = site.server.json("pool list");
        pools
            .as_array()
            .unwrap()
            .iter()
            .filter(|pool| pool["braked"] == true)
            .map(|it| it["pool"].clone())
            .collect::<Vec<_>>()
    };
    wait_until("both brakes", || braked().len() == 2 && site.server.ids("--state silent").len() == 20);

    site.server
        .run("resume --pool db")
        .says("lifted the brake of pool db, where 10 fell silent; no key will now");
    site.server.run("resume --pool db").says("pool db has no brake on");
    assert_eq!(braked(), ["web"]);
    site.server.run("pause").succeeds();
    site.server.run("resume --dry-run").says("10 keys will now be retired");
    site.server
        .run("resume")
        .says("the brake of pool web")
        .says("the operator's pause")
        .says("10 keys will now be retired");
    assert_eq!((braked().len(), &site.server.status()["paused"]), (0, &false.into()));
}

on_salt!(show_fits_a_small_screen_and_speaks_of_3008_only_beside_it: V3007, V3008);
fn show_fits_a_small_screen_and_speaks_of_3008_only_beside_it(salt: Salt) {
    let site = Site::around(Master::new(&Sandbox::default(), salt).with_folders(), "");
    let id = "web1.production.eu-west-1.example.com";
    let machines = [(); 8].map(|()| site.machine().with_key());
    machines.iter().for_each(|machine| drop(machine.enroll(&site.server.grant(id), "").succeeds()));
    let fits = |rows: usize| {
        let shown = site
            .server
            .start_on_terminal(&format!("show {id}"), ":")
            .finish()
            .succeeds()
            .says(format!("saltward log {id}"));
        let lines: Vec<_> = shown.stdout.lines().collect();
        assert!(lines.len() < rows && lines.iter().all(|line| line.chars().count() <= 80), "{shown}");
        assert_eq!(shown.mentions("Salt 3008"), matches!(salt, Salt::V3008), "{shown}");
        shown.stdout
    };
    assert!(fits(24).replace(char::is_whitespace, "").contains(&machines[7].fingerprint()));

    site.master.place(Folder::Denied, id, &public_key(1));
    let shown = fits(40).replace("\\\r\n", "");
    let fix = shown.lines().find_map(|line| line.strip_prefix("  saltward ")).unwrap();
    site.server.run(&format!("{fix} --yes")).succeeds();
    assert_eq!(site.master.accepted(id), Some(fingerprint(&public_key(1))));
}

#[test]
fn doctors_advice_keeps_the_accepted_key() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.place(Folder::Accepted, "web1", &public_key(1));
    master.place(Folder::Denied, "web1", &public_key(2));
    let fix = strings(&Server::new(&master, "").run("doctor --json").exits(1).json(), "fix").remove(0);
    run(master.sandbox.command("sh").args(["-c", &fix])).succeeds();
    assert_eq!(
        files::snapshot(&master.folder(Folder::Accepted)).into_values().collect::<Vec<_>>(),
        [public_key(2)]
    );
    assert!(files::snapshot(&master.pki_dir()).values().any(|text| *text == public_key(1)));
}

#[test]
fn the_log_is_searched_by_time_event_and_actor() {
    let site = Site::offline("");
    site.enrolled("web1", "default");
    site.server.run("retire web1").succeeds();
    let events = |filter: &str| strings(&site.server.json(&format!("log {filter}")), "event");
    assert_eq!(events("--event retired --since 1h"), ["retired"]);
    assert_eq!(events("web1 --actor 127.0.0.1"), ["accepted"]);
    assert_eq!(
        [events("--actor 127.0.0"), events("--actor %"), events("web2 --event retired")],
        [[""; 0]; 3]
    );
    wait_until("the entries to age", || events("--since 1s").is_empty());
    site.server.run("log --event retird").exits(2).says("no such event");
}
