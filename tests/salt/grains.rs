//! What a machine says of itself stays short text, and stays with that machine.

use std::path::PathBuf;

use rmpv::Value as Packed;
use saltward_tests::{Folder, Master, Salt, Sandbox, Site, files, public_key, run, wait_until};
use serde_json::{Value, json};

fn packed(grains: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &serde_json::from_value::<Packed>(grains.clone()).unwrap())
        .unwrap();
    bytes
}

fn cache(master: &Master, id: &str, bytes: &[u8]) -> PathBuf {
    let path = master.cache_dir().join(format!("grains/{id}.p"));
    files::make_dir(path.parent().unwrap());
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn hostile_or_damaged_grains_stay_short_text_and_cost_only_their_own_facts() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let escapes = "\x1b]0;title\x07\x1b[2J\r\nweb9  alive\u{202e}\0";
    let deep = [b"\x82\xa1a".as_slice(), &vec![0x91; 1_000_000], b"\xc0\xa2os\xa4Deep"].concat();
    let good = packed(&json!({ "os": "Debian", "ipv4": ["192.0.2.1"] }));
    let cases = [
        (
            "escapes",
            packed(&json!({ "os": escapes, "fqdn": escapes, "saltversion": escapes, "ipv4": [escapes] })),
        ),
        ("megabyte", packed(&json!({ "os": "x".repeat(1 << 20), "ipv4": vec!["192.0.2.9"; 50_000] }))),
        ("deep", deep),
        ("too-long", packed(&json!({ "a": "x".repeat(5 << 20), "os": "Long" }))),
        ("cut-short", good[..good.len() - 1].to_vec()),
        ("boast", b"\xdf\xff\xff\xff\xff".to_vec()),
        ("pipe", Vec::new()),
        ("good", good),
    ];
    for (number, (id, bytes)) in cases.iter().enumerate() {
        master.place(Folder::Accepted, id, &public_key(number));
        let path = cache(&master, id, bytes);
        if *id == "pipe" {
            files::remove(&path);
            run(master.sandbox.command("mkfifo").arg(path)).succeeds();
        }
    }
    let site = Site::around(master, "");
    site.server.run("list --seen-within 1h --history").succeeds();

    let os = |id: &str| site.server.row(id)["machine"]["os"].as_str().map(str::to_owned);
    assert_eq!(["too-long", "cut-short", "boast", "pipe"].map(os), [None, None, None, None]);
    assert_eq!(
        ["good", "deep", "megabyte"].map(|id| os(id).unwrap()),
        ["Debian".into(), "Deep".into(), "x".repeat(99) + "…"]
    );
    assert!(os("escapes").unwrap().starts_with(r"\u{1b}]0;title"));
    for line in [
        "list --wide",
        "list --json",
        "show escapes",
        "show megabyte",
        "prune --unseen-for 0s",
        "retire --match * --yes",
        "log",
    ] {
        let output = run(site.server.command(line).env("CLICOLOR_FORCE", "1")).succeeds().stdout;
        assert!(
            !["\x1b]", "\x1b[2J", "\r", "\0", "\u{202e}", "\nweb9"].iter().any(|it| output.contains(it)),
            "{output}"
        );
        assert!(output.len() < 8000, "{line}: {}", output.len());
    }
}

#[test]
fn facts_follow_a_machine_through_a_rotation_and_are_not_its_successors() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure("preserve_minion_cache: True");
    let site = Site::around(master, "");
    let machine = site.enrolled("web1", "default");
    assert_eq!(site.server.ids("--address 127.0.0.1"), ["web1"]);
    files::backdate(&cache(&site.master, "web1", &packed(&json!({ "os": "Old", "ipv4": ["192.0.2.1"] }))), 1);
    wait_until("the grains to be read", || site.server.row("web1")["machine"]["os"] == "Old");

    machine.run("rotate").succeeds();
    assert_eq!(site.server.row("web1")["machine"]["addresses"], json!(["127.0.0.1", "192.0.2.1"]));
    site.machine().with_key().enroll(&site.server.grant("web1"), "").outcome("replaced");
    assert_eq!(site.server.json("show web1")["keys"][0]["machine"]["os"], Value::Null);
    let found = site.server.json("list --address 192.0.2.1");
    assert_eq!((&found[0]["fingerprint"], found.get(1)), (&json!(machine.fingerprint()), None));
    assert_eq!(site.server.ids("--address 192.0.2.10"), [""; 0]);
}
