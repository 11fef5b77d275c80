//! What anyone can send who reaches the port.

use std::io::{Read, Write};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use saltward_tests::{Bare, Wire};
use serde_json::json;

use crate::{capped_site, code, padded, post_claiming, post_text};

const HEADER: &str = r#"{"alg":"RS256"}"#;

fn jwt(header: &str, claims: &str) -> String {
    format!("{}.{}.c2ln", BASE64.encode(header), BASE64.encode(claims))
}

/// Why the server refuses `proof` in place of a provisioner's credential.
fn refusal_of(wire: &Wire, proof: &str) -> String {
    let (status, reply) = wire.post("/v1/grant", &json!({ "credential": proof, "id": "web1" }));
    assert_eq!(status, 403, "{reply}");
    reply["error"]["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_body_may_have_64_kib() {
    let site = capped_site("");
    let send = |length| code(post_text(&site, "/v1/heartbeat", "none", &padded(r#"{"id":"web1"}"#, length)));
    assert_eq!([65_536, 65_537].map(send), ["ok", "too-large"]);
}

#[test]
fn a_head_may_have_16_kib() {
    let site = capped_site("");
    let status = |length: usize| {
        let start = "GET /v1/health HTTP/1.1\r\nPadding: ";
        let head = format!("{start}{}\r\n\r\n", "x".repeat(length - start.len() - 4));
        let mut stream = Bare::to(&site.server, &site.key()).connect();
        stream.write_all(head.as_bytes()).unwrap();
        let mut line = [0; 12];
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line).into_owned()
    };
    assert_eq!([16_384, 16_385].map(status), ["HTTP/1.1 200", "HTTP/1.1 431"]);
}

#[test]
fn a_body_that_stops_short_is_given_up() {
    let site = capped_site("");
    assert_eq!(code(post_claiming(&site, "/v1/heartbeat", "none", 100, "{")), "too-slow");
}

#[test]
fn a_secret_may_have_256_bytes() {
    let site = capped_site("");
    let key = site.key();
    let wire = Wire::to(&site.server, Some(&key));
    for (length, for_a_grant, for_an_enrolment) in
        [(256, "token-unknown", "ok"), (257, "too-large", "too-large")]
    {
        let secret = "s".repeat(length);
        assert_eq!(code(wire.post("/v1/grant", &json!({ "credential": secret, "id": "web1" }))), for_a_grant);
        let enrolment = json!({ "id": "web1", "public_key": key.public, "secret": secret });
        assert_eq!(code(wire.post("/v1/enroll", &enrolment)), for_an_enrolment);
    }
}

#[test]
fn a_proof_may_have_12_kib() {
    let site = capped_site("");
    let wire = Wire::to(&site.server, None);
    let of_length = |length: usize| {
        let short = jwt(HEADER, r#"{"iss":"nobody"}"#);
        short.clone() + &"A".repeat(length - short.len())
    };
    assert!(refusal_of(&wire, &of_length(12_288)).contains("fits no join rule"));
    assert!(refusal_of(&wire, &of_length(12_289)).contains("larger than 12 KiB"));
}

#[test]
fn a_proofs_claims_may_nest_127_deep() {
    let site = capped_site("");
    let wire = Wire::to(&site.server, None);
    let nested = |depth: usize| {
        jwt(HEADER, &format!(r#"{{"iss":"nobody","a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1)))
    };
    assert!(refusal_of(&wire, &nested(127)).contains("fits no join rule"));
    assert!(refusal_of(&wire, &nested(128)).contains("not a JWT"));
}
