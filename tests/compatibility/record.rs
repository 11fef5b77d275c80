//! Records the fixtures of this version. See `README.md` beside this.

mod stage;

use saltward_proto::messages::{BindTokens, Enroll, Grant, Heartbeat, Leave, Request, Retire, Verify};
use saltward_proto::ssh::{AwaitChanges, Keys, Publish};
use saltward_proto::{MinionId, Token};
use saltward_salt::KeyPair;
use saltward_tests::{Folder, Site, Wire, files};
use serde_json::{Value, json};
use stage::{SSH_KEY, Stage, copy, share_host_key};

fn main() {
    let stage = Stage::of(&std::env::args().nth(1).expect("the release's name"));
    assert!(!stage.0.exists(), "a release's fixtures are never recorded again");
    let save = |name: &str, value: &Value| files::write(&stage.0.join(name), &format!("{value:#}\n"));

    let mut site = stage.site();
    site.server.start();
    save("tokens.json", &populate(&stage, &site));
    site.server.run(&format!("backup {}", stage.0.join("backup.db").display())).succeeds();
    site.server.stop();
    copy(&site.master.sandbox, &site.server.state_dir(), &stage.0.join("server"));
    copy(&site.master.sandbox, &site.master.pki_dir(), &stage.0.join("master"));
    files::remove(&stage.0.join("master/master.pem"));
    drop(site);

    let mut site = stage.site();
    site.server.start();
    let commands = ["list", "list --state retired", "token list", "log", "ssh list"];
    save("commands.json", &commands.into_iter().map(|line| (line, site.server.json(line))).collect());
    save("requests.json", &exchanges(&stage, &site).into());
    save("agent-status.json", &stage.machine(&site).run("status --json").succeeds().json());
}

/// Puts something of each kind into the registry, and returns the tokens.
fn populate(stage: &Stage, site: &Site) -> Value {
    let token = |arguments: &str| site.server.token(&format!("{arguments} --pool web --ttl never"));
    let tokens = json!({
        "grant": token("--id granted"),
        "pool": token("--match web*"),
        "provisioner": token("--match web* --provisioner"),
        "public": site.server.token("--public"),
    });
    let mut web1 = site.machine().with_key();
    web1.enroll(tokens["pool"].as_str().unwrap(), "--id web1").outcome("accepted");
    web1.run("rotate").succeeds();
    share_host_key(&mut web1);
    for folder in ["agent", "etc/salt/pki", "etc/salt/minion.d"] {
        copy(&site.master.sandbox, &web1.root.join(folder), &stage.0.join("machine").join(folder));
    }
    let publish = json!({ "id": "web1", "keys": { "host": [SSH_KEY], "users": { "deploy": SSH_KEY } } });
    assert_eq!(Wire::to(&site.server, Some(&web1.minion.key())).post("/v1/ssh/publish", &publish).0, 200);

    for (id, order) in [("guarded", "protect"), ("banned", "ban"), ("retired", "retire")] {
        site.enrolled(id, "default");
        site.server.run(&format!("{order} {id}")).succeeds();
    }
    site.machine().with_key().enroll(tokens["public"].as_str().unwrap(), "--id held").fails(75);
    for (folder, id) in [
        (Folder::Accepted, "007"),
        (Folder::Pending, "pending"),
        (Folder::Denied, "007"),
        (Folder::Rejected, "rejected"),
    ] {
        site.master.place(folder, id, &site.key().public);
    }
    site.server.wait_for_state("rejected", "rejected");
    for name in ["first", "second"] {
        let key = saltward_tests::Key::generate(2048);
        files::write(&stage.0.join(format!("keys/{name}.pem")), &key.private);
        files::write(&stage.0.join(format!("keys/{name}.pub")), &key.public);
    }
    tokens
}

/// A request to each route, in the bytes that this version's agent sends.
fn exchanges(stage: &Stage, site: &Site) -> Vec<Value> {
    fn record<R: Request>(stage: &Stage, site: &Site, key: Option<&str>, request: &R) -> Value {
        let wire = Wire::to(&site.server, key.map(|name| stage.key(name)).as_ref());
        let (status, reply) = wire.post(R::PATH, &json!(request));
        json!({ "path": R::PATH, "key": key, "request": request, "status": status, "reply": reply })
    }
    let token = |kind: &str| stage.read("tokens.json")[kind].as_str().unwrap().parse::<Token>().unwrap();
    let [first, second] =
        ["first", "second"].map(|name| KeyPair::from_pem(&stage.key(name).private).unwrap().unwrap());
    let (id, credential): (MinionId, _) = ("web2".parse().unwrap(), token("provisioner").secret.unwrap());
    let enrol = |key: &KeyPair, secret, endorsement| Enroll {
        id: id.clone(),
        public_key: key.public().as_str().into(),
        secret,
        endorsement,
        run: Some(1),
        is_repeat: false,
    };
    let endorsement = first.endorse(&id, second.id(), token("pool").contact.pins[0]).ok();
    let keys = Keys { host: [SSH_KEY.parse().unwrap()].into(), ..Keys::default() };
    let fingerprint = stage.key("second").fingerprint();
    vec![
        record(stage, site, Some("first"), &enrol(&first, token("pool").secret, None)),
        record(
            stage,
            site,
            Some("first"),
            &Heartbeat { id: id.clone(), run: Some(1), key_on_disk: Some(first.id()) },
        ),
        record(stage, site, Some("second"), &enrol(&second, None, None)),
        record(stage, site, Some("second"), &enrol(&second, None, endorsement)),
        record(stage, site, Some("first"), &Verify { id: id.clone() }),
        record(stage, site, Some("second"), &Verify { id: id.clone() }),
        record(stage, site, Some("second"), &Publish { id: id.clone(), keys, addresses: Vec::new() }),
        record(
            stage,
            site,
            Some("second"),
            &AwaitChanges { id: id.clone(), cursor: None, has_published: true, is_first: true },
        ),
        record(stage, site, Some("second"), &BindTokens { id: id.clone(), secrets: Vec::new() }),
        record(stage, site, None, &Grant { credential: credential.clone(), id: id.clone(), ttl: None }),
        record(stage, site, None, &Retire { credential, id: id.clone(), fingerprint }),
        record(stage, site, Some("second"), &Leave { id: id.clone(), run: Some(1) }),
    ]
}
