//! Requests and a datagram, in the bytes that this version's programs send.
//!
//! A TPM's challenge is left out, since its answer is random. `commands.json` has more of the operator's routes.

use std::net::UdpSocket;

use saltward_proto::datagram::{Head, Lease, MOST_BYTES};
use saltward_proto::messages::{
    Admit, BindTokens, Enroll, FullHeartbeat, Grant, Heartbeat, LeasingHeartbeat, Leave, Request, Retire,
    RetireGranted, Rotation, Shutdown, SignIn, Verify,
};
use saltward_proto::ssh::{AwaitChanges, Keys, Publish};
use saltward_proto::{MinionId, Token};
use saltward_salt::KeyPair;
use saltward_tests::{Key, Site, Wire, files};
use serde_json::{Value, json};

use crate::stage::{SSH_KEY, Stage};

pub fn over_https(stage: &Stage, site: &Site) -> Vec<Value> {
    let answered = |mut exchange: Value| {
        let (status, reply) = stage.send(site, &exchange);
        (exchange["status"], exchange["reply"]) = (status.into(), reply);
        exchange
    };
    of_agents(stage).into_iter().chain(of_bearers(stage)).map(answered).collect()
}

fn of_agents(stage: &Stage) -> Vec<Value> {
    fn by<R: Request>(key: Option<&str>, request: &R) -> Value {
        json!({ "path": R::PATH, "key": key, "request": request })
    }
    let token = |kind| token(stage, kind);
    let [first, second] = ["first", "second"].map(|name| pair(&stage.key(name)));
    let (id, credential): (MinionId, _) = ("web2".parse().unwrap(), || token("provisioner").secret.unwrap());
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
    let (fingerprint, public_key) = (stage.key("second").fingerprint(), stage.key("third").public);
    vec![
        by(Some("first"), &enrol(&first, token("pool").secret, None)),
        by(Some("first"), &heartbeat(&id, &first)),
        by(Some("first"), &SignIn { id: id.clone(), faults: Some(Vec::new()) }),
        by(Some("second"), &enrol(&second, None, None)),
        by(Some("second"), &enrol(&second, None, endorsement)),
        by(Some("first"), &Verify { id: id.clone() }),
        by(Some("second"), &Verify { id: id.clone() }),
        by(Some("second"), &Publish { id: id.clone(), keys, addresses: Vec::new() }),
        by(
            Some("second"),
            &AwaitChanges { id: id.clone(), cursor: None, has_published: true, is_first: true },
        ),
        by(Some("second"), &BindTokens { id: id.clone(), secrets: Vec::new() }),
        by(Some("second"), &Shutdown { id: id.clone(), run: Some(1) }),
        by(None, &Grant { credential: credential(), id: id.clone(), ttl: None }),
        by(None, &Admit { credential: credential(), id: "web3".parse().unwrap(), public_key }),
        by(None, &RetireGranted { credential: credential(), id: id.clone(), token_id: "0".repeat(12) }),
        by(None, &Retire { credential: credential(), id: id.clone(), fingerprint }),
        by(Some("second"), &Leave { id: id.clone(), run: Some(1) }),
    ]
}

fn of_bearers(stage: &Stage) -> [Value; 4] {
    let (tokens, secret) = (stage.read("tokens.json"), token(stage, "provisioner").secret.unwrap());
    let operator = tokens["operator"].as_str().unwrap();
    let report =
        json!({ "scope": "rack", "machines": [{ "id": "i-3", "name": "web3", "state": "running" }] });
    [
        (secret.expose(), "/v1/inventory", json!({ "name": "rack", "report": report })),
        (operator, "/v1/operator/whoami", json!({})),
        (operator, "/v1/operator/list", json!({ "match": "guarded" })),
        (operator, "/v1/operator/retire", json!({ "id": "web3", "reason": "sold" })),
    ]
    .map(|(bearer, path, request)| json!({ "path": path, "bearer": bearer, "request": request }))
}

/// A lease of `web1`, a heartbeat that is made with it, and the answer.
pub fn by_datagram(stage: &Stage, site: &Site) -> Value {
    let pki = stage.0.join("machine/etc/salt/pki/minion");
    let [private, public] = ["minion.pem", "minion.pub"].map(|name| files::read(&pki.join(name)));
    let key = Key { private, public };
    let request = json!(heartbeat(&"web1".parse().unwrap(), &pair(&key)));
    let lease = Wire::to(&site.server, Some(&key)).post(LeasingHeartbeat::PATH, &request).1["lease"].take();
    let beat = serde_json::from_value::<Lease>(lease.clone()).unwrap().beat(Head { nonce: 1, turn: 2 });
    let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; MOST_BYTES]);
    socket.send_to(&beat, ("127.0.0.1", site.server.port)).unwrap();
    let length = socket.recv(&mut answer).unwrap();
    json!({ "lease": lease, "beat": hex::encode(beat), "answer": hex::encode(&answer[..length]) })
}

fn token(stage: &Stage, kind: &str) -> Token {
    stage.read("tokens.json")[kind].as_str().unwrap().parse().unwrap()
}

fn pair(key: &Key) -> KeyPair {
    KeyPair::from_pem(&key.private).unwrap().unwrap()
}

fn heartbeat(id: &MinionId, key: &KeyPair) -> LeasingHeartbeat {
    let full = FullHeartbeat {
        beat: Heartbeat { id: id.clone(), run: Some(1), key_on_disk: Some(key.id()) },
        minion_runs: Some(true),
        rotation: Some(Rotation::Ready),
        rotation_fault: None,
        restart_fault: None,
    };
    LeasingHeartbeat { full, wants_lease: true }
}
