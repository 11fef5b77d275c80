//! Records the fixtures of this version. See `README.md` beside this.

mod exchanges;
mod stage;

use saltward_tests::{Folder, Issuer, Site, Wire, files};
use serde_json::{Value, json};
use stage::{SETTINGS, SSH_KEY, Stage, copy, share_host_key};

fn main() {
    let stage = Stage::of(&std::env::args().nth(1).expect("the release's name"));
    assert!(!stage.0.exists(), "a release's fixtures are never recorded again");
    let save = |name: &str, value: &Value| files::write(&stage.0.join(name), &format!("{value:#}\n"));

    let mut site = stage.site();
    let issuer = Issuer::new(&site.master.sandbox);
    site.server.configure(&format!("{SETTINGS}\n{}", issuer.minion_rule()));
    site.server.start();
    save("tokens.json", &populate(&stage, &site, &issuer));
    site.server.run(&format!("backup {}", stage.0.join("backup.db").display())).succeeds();
    site.server.stop();
    copy(&site.master.sandbox, &site.server.state_dir(), &stage.0.join("server"));
    copy(&site.master.sandbox, &site.master.pki_dir(), &stage.0.join("master"));
    for needless in ["master/master.pem", "server/registry.db-shm", "server/registry.db-wal"] {
        files::remove(&stage.0.join(needless));
    }
    drop(site);

    let mut site = stage.site();
    site.server.start();
    let commands =
        ["list", "list --state retired", "token list", "log", "ssh list", "tpm list", "inventory list"];
    save("commands.json", &commands.into_iter().map(|line| (line, site.server.json(line))).collect());
    save("requests.json", &exchanges::over_https(&stage, &site).into());
    save("datagram.json", &exchanges::by_datagram(&stage, &site));
    save("agent-status.json", &stage.machine(&site).run("status --json").succeeds().json());
}

/// Puts something of each kind into the registry, and returns the tokens.
fn populate(stage: &Stage, site: &Site, issuer: &Issuer) -> Value {
    let token = |arguments: &str| site.server.token(&format!("{arguments} --pool web --ttl never"));
    let tokens = json!({
        "grant": token("--id granted"),
        "pool": token("--match web*"),
        "provisioner": token("--match web* --provisioner"),
        "public": site.server.token("--public"),
        "operator": site.server.operator("alice", "admin --ttl never"),
    });
    let mut web1 = site.machine().with_key();
    web1.enroll(tokens["pool"].as_str().unwrap(), "--id web1").outcome("accepted");
    web1.run("rotate").succeeds();
    share_host_key(&mut web1);
    web1.start_agent();
    site.server.wait_for_heartbeats("web1", 4);
    web1.kill_agent();
    for folder in ["agent", "etc/salt/pki", "etc/salt/minion.d"] {
        copy(&site.master.sandbox, &web1.root.join(folder), &stage.0.join("machine").join(folder));
    }
    let publish = json!({ "id": "web1", "keys": { "host": [SSH_KEY], "users": { "deploy": SSH_KEY } } });
    assert_eq!(Wire::to(&site.server, Some(&web1.minion.key())).post("/v1/ssh/publish", &publish).0, 200);

    for (id, order) in [("guarded", "protect"), ("banned", "ban"), ("retired", "retire")] {
        site.enrolled(id, "default");
        site.server.run(&format!("{order} {id}")).succeeds();
    }
    let public = tokens["public"].as_str().unwrap();
    site.machine().with_key().enroll(public, "--id held").fails(75);
    site.machine()
        .with_key()
        .enroll(public, &format!("--id proven {}", issuer.flag("proven", "i-proven")))
        .succeeds();
    site.server.report("lab", &[("proven", "stopped")]).succeeds();
    site.server.run(&format!("tpm register unbuilt {:064}", 1)).succeeds();
    for (folder, id) in [
        (Folder::Accepted, "007"),
        (Folder::Pending, "pending"),
        (Folder::Denied, "007"),
        (Folder::Rejected, "rejected"),
    ] {
        site.master.place(folder, id, &site.key().public);
    }
    site.server.wait_for_state("rejected", "rejected");
    for name in ["first", "second", "third"] {
        let key = saltward_tests::Key::generate(2048);
        files::write(&stage.0.join(format!("keys/{name}.pem")), &key.private);
        files::write(&stage.0.join(format!("keys/{name}.pub")), &key.public);
    }
    tokens
}
