//! `admit`, for machines with no agent, and retiring by grant.

use saltward_tests::{
    Folder, Machine, Output, Salt, Site, files, fingerprint, public_key, strings, wait_until,
};

/// A host that has a provisioner credential.
struct Provisioner(Machine, String);

impl Provisioner {
    fn new(site: &Site, arguments: &str) -> Self {
        Self(site.machine(), site.server.flag_for(&site.server.token(&format!("--provisioner {arguments}"))))
    }

    #[track_caller]
    fn run(&self, line: &str) -> Output {
        self.0.run(&format!("--json {line} {}", self.1))
    }

    #[track_caller]
    fn admit(&self, id: &str, key: &str) -> Output {
        let file = self.0.root.join("key.pub");
        files::write(&file, key);
        self.run(&format!("admit {id} --public-key {}", file.display()))
    }

    #[track_caller]
    fn retires(&self, id: &str, granted: &serde_json::Value) -> bool {
        self.run(&format!("retire {id} --grant {}", granted["token_id"])).succeeds().json()["retired"] == true
    }
}

on_salt!(a_minion_with_no_agent_is_rebuilt_and_never_denied: V3006, V3008);
fn a_minion_with_no_agent_is_rebuilt_and_never_denied(salt: Salt) {
    let site = Site::live(salt, "");
    let (bus, provisioner) = (site.master.bus(), Provisioner::new(&site, "--match win* --pool windows"));
    let build = || {
        let machine = site.machine().with_key();
        machine.minion.configure("id: win1");
        machine
    };
    let mut first = build();
    site.server
        .run(&format!("admit win1 --pool windows --public-key {}", first.minion.pub_file().display()))
        .succeeds();
    first.minion.sign_in();
    site.master.wait_for_ping("win1");
    drop(first);

    // As Windows saves it.
    let mut second = build();
    let saved = second.minion.key().public.replace('\n', "\r\n");
    std::fs::write(second.minion.pub_file(), &saved).unwrap();
    let admitted = provisioner.admit("win1", &format!("\u{feff}{saved}\r\n")).outcome("replaced").json();
    second.minion.sign_in();
    site.master.wait_for_ping("win1");

    let sign_ins = bus.sign_ins("win1");
    assert!(sign_ins.len() >= 2 && sign_ins.iter().all(|act| act == "accept"), "{sign_ins:?}");
    assert!(site.master.ids(Folder::Denied).is_empty() && site.server.logged("denied").is_empty());
    let row = site.server.row("win1");
    assert_eq!(
        (&row["state"], &row["pool"], &row["fingerprint"]),
        (&"unmanaged".into(), &"windows".into(), &admitted["fingerprint"])
    );
    assert!(provisioner.retires("win1", &admitted));
    assert_eq!(site.master.accepted("win1"), None);
}

#[test]
fn admit_has_a_grants_limits_and_is_safe_to_repeat() {
    let site = Site::offline("");
    let provisioner = Provisioner::new(&site, "--match win* --pool windows");
    site.master.place(Folder::Accepted, "win-other", &public_key(1));
    site.master.place(Folder::Rejected, "win-rejected", &public_key(2));
    site.server.run("ban win-banned").succeeds();
    let before = files::snapshot(&site.master.pki_dir());
    for (id, key, code, cause) in [
        ("db1", public_key(3), 77, "not meant for"),
        ("win-other", public_key(3), 77, "another pool"),
        ("win-other", public_key(1), 77, "another pool"),
        ("win-rejected", public_key(3), 77, "rejected"),
        ("win-banned", public_key(3), 77, "banned"),
        ("win1", public_key(1), 77, "another id's"),
        ("'win*'", public_key(3), 2, "glob"),
        ("win1", site.key().private, 2, "private key"),
        ("win1", "ssh-ed25519 AAAA".into(), 77, "not one key"),
        ("win1", public_key(3) + &public_key(4), 77, "not one key"),
    ] {
        provisioner.admit(id, &key).fails(code).says(cause);
    }
    assert_eq!((files::snapshot(&site.master.pki_dir()), site.server.ids("--state held")), (before, vec![]));

    site.master.place(Folder::Pending, "win1", &public_key(4));
    let (stale, first) = (
        site.server.token("--id win1 --pool windows"),
        provisioner.admit("win1", &public_key(3)).outcome("accepted").json(),
    );
    let log = site.server.json("log");
    assert_eq!(
        provisioner.admit("win1", &public_key(3)).outcome("unchanged").json()["token_id"],
        first["token_id"]
    );
    assert_eq!((site.server.json("log"), site.master.ids(Folder::Pending)), (log, vec![]));
    site.machine().with_key().enroll(&stale, "").fails(77);
    assert_eq!(site.master.accepted("win1"), Some(fingerprint(&public_key(3))));
}

#[test]
fn another_form_of_the_accepted_key_is_written_unless_an_agent_gave_that() {
    let site = Site::offline("");
    let provisioner = Provisioner::new(&site, "--match win* --pool windows");
    let (managed, agentless) = (site.enrolled("win1", "windows"), site.machine().with_key());
    provisioner.admit("win2", &agentless.minion.key().public).outcome("accepted");
    let accepted = |id| files::read(&site.master.folder(Folder::Accepted).join(id));

    provisioner.admit("win1", &managed.minion.pkcs1()).fails(77).says("other form");
    provisioner.admit("win2", &agentless.minion.pkcs1()).outcome("unchanged");
    assert_eq!(accepted("win1").trim(), managed.minion.key().public.trim());
    assert_eq!(accepted("win2").trim(), agentless.minion.pkcs1().trim());
}

#[test]
fn an_operators_admit_previews_and_warns_of_a_live_machine() {
    let site = Site::offline("");
    let (live, file) = (site.heartbeating("web1", "web"), site.master.root.join("new.pub"));
    files::write(&file, &public_key(1));
    let line = format!("admit web1 --public-key {}", file.display());
    site.server.run(&format!("{line} --dry-run")).succeeds().says("web1 is alive");
    site.server.on_terminal(&line, "n").exits(1);
    site.assert_accepts("web1", &live);
    site.server.run(&format!("{line} --yes")).succeeds().says("which replaces");
    assert_eq!(site.server.row("web1")["pool"], "web");
    assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(1))));
}

#[test]
fn retiring_by_grant_follows_rotations_and_never_reaches_a_successor() {
    let site = Site::offline("forget-after = '1s'");
    let provisioner = Provisioner::new(&site, "--match web* --pool web");
    let build = |id: &str| {
        let (machine, granted) = (site.machine().with_key(), provisioner.run(&format!("grant {id}")).json());
        machine.enroll(granted["token"].as_str().unwrap(), "").succeeds();
        (machine, granted)
    };
    let ((_, old), (machine, new)) = (build("web1"), build("web1"));
    assert!(!provisioner.retires("web1", &old));
    provisioner.run(&format!("retire web2 --grant {}", new["token_id"])).fails(1).says("made no grant");
    let forgotten = provisioner.run("grant web4 --ttl 1s").json();
    machine.enroll(&site.server.token("--match web* --pool web"), "").outcome("unchanged");
    machine.run("rotate --json").outcome("rotated");
    Provisioner::new(&site, "--match web* --pool db")
        .run(&format!("retire web1 --grant {}", new["token_id"]))
        .fails(77);
    provisioner.run(&format!("retire web1 --grant {}", new["token"])).fails(2).says("token id");
    site.assert_accepts("web1", &machine);

    // The grant itself is forgotten once no key has it as its token.
    wait_until("the grants to be forgotten", || {
        !strings(&site.server.json("token list"), "kind").contains(&"grant".into())
    });
    assert_eq!([0, 1].map(|_| provisioner.retires("web1", &new)), [true, false]);
    assert_eq!(site.master.accepted("web1"), None);

    assert!(!provisioner.retires("web4", &forgotten));
    let unused = provisioner.run("grant web3").json();
    assert!(!provisioner.retires("web3", &unused));
    site.machine().with_key().enroll(unused["token"].as_str().unwrap(), "").fails(77);
}
