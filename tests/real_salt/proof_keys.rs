//! Issuers' algorithms and key sets, as they are found outside. Python's `cryptography` makes the keys and signs.

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use saltward_tests::{Issuer, Output, Site, files};
use serde_json::{Value, json};

/// Takes an RSA key, claims, and pairs of a header and the algorithm that really signs. Prints a JWK and a JWT for each.
const SIGN: &str = r#"
import base64, itertools, json, sys
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, utils

def text(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")

def sign(algorithm, message):
    if algorithm.startswith("Ed"):
        key = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
        public = key.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)
        return {"kty": "OKP", "crv": "Ed25519", "x": text(public)}, key.sign(message)
    digest = getattr(hashes, "SHA" + algorithm[2:])()
    if algorithm.startswith("ES"):
        curve = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}[algorithm]()
        width = (curve.key_size + 7) // 8
        # The first key whose x begins with a zero byte.
        keys = (ec.derive_private_key(secret, curve) for secret in itertools.count(2))
        key = next(key for key in keys if key.public_key().public_numbers().x < 256 ** (width - 1))
        point = key.public_key().public_numbers()
        jwk = {"kty": "EC", "crv": f"P-{curve.key_size}"}
        jwk.update(x=text(point.x.to_bytes(width, "big")), y=text(point.y.to_bytes(width, "big")))
        halves = utils.decode_dss_signature(key.sign(message, ec.ECDSA(digest)))
        return jwk, b"".join(half.to_bytes(width, "big") for half in halves)
    scheme = padding.PKCS1v15() if algorithm[0] == "R" else padding.PSS(padding.MGF1(digest), digest.digest_size)
    modulus = rsa.public_key().public_numbers().n.to_bytes(rsa.key_size // 8, "big")
    return {"kty": "RSA", "n": text(modulus), "e": "AQAB"}, rsa.sign(message, scheme, digest)

rsa = serialization.load_pem_private_key(sys.argv[1].encode(), None)
made = []
for header, algorithm in json.loads(sys.argv[3]):
    message = text(json.dumps(header).encode()) + "." + text(sys.argv[2].encode())
    jwk, signature = sign(algorithm, message.encode())
    made.append([jwk, message + "." + text(signature)])
print(json.dumps(made))
"#;

struct Lab {
    site: Site,
    issuer: Issuer,
}

impl Lab {
    fn new() -> Self {
        let issuer = Issuer::new(&Default::default());
        let site = Site::offline(&format!("{}audience = 'saltward'", issuer.minion_rule()));
        Self { site, issuer }
    }

    /// Each proof is for `web1`, and comes with the key that has signed it.
    fn sign<const N: usize>(&self, headers: [(Value, &str); N]) -> [(Value, String); N] {
        let claims = json!({
            "iss": Issuer::NAME, "aud": "saltward", "exp": 4_000_000_000_u64,
            "project": "shop", "name": "web1", "machine": "i-1",
        });
        let arguments = [self.site.key().private, claims.to_string(), json!(headers[..]).to_string()];
        let made = self.site.master.python(SIGN, &arguments.each_ref().map(String::as_str)).succeeds();
        serde_json::from_str::<Vec<_>>(&made.stdout).unwrap().try_into().unwrap()
    }

    fn try_with(&self, keys: &[Value], jwt: &str) -> Output {
        let file = self.site.master.sandbox.path("jwt");
        files::write(&file, jwt);
        files::write(&self.issuer.keys_file(), &json!({ "keys": keys }).to_string());
        self.site.server.run(&format!("join test {}", file.display()))
    }
}

fn plain(algorithm: &str) -> (Value, &str) {
    (json!({ "alg": algorithm }), algorithm)
}

fn with(key: &Value, field: &str, value: impl Into<Value>) -> Value {
    let mut key = key.clone();
    key[field] = value.into();
    key
}

fn bytes_of(key: &Value, field: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD.decode(key[field].as_str().unwrap()).unwrap()
}

#[test]
fn each_algorithm_takes_its_own_signature_and_no_other() {
    let lab = Lab::new();
    let algorithms =
        ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"];
    let proofs = lab.sign(algorithms.map(plain));
    let keys = proofs.clone().map(|(key, _)| key);
    for (_, jwt) in &proofs {
        lab.try_with(&keys, jwt).succeeds().says("accepted as web1");

        let [header, claims, signature] = jwt.split('.').collect::<Vec<_>>().try_into().unwrap();
        let claims = String::from_utf8(URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
        let changed =
            format!("{header}.{}.{signature}", URL_SAFE_NO_PAD.encode(claims.replace("web1", "web2")));
        lab.try_with(&keys, &changed).exits(77).says("no key of its issuer has signed it");
    }

    let mislabelled = [("ES512", "ES256"), ("PS256", "RS256"), ("RS256", "RS512"), ("EdDSA", "ES256")];
    for (key, jwt) in lab.sign(mislabelled.map(|(named, used)| (json!({ "alg": named }), used))) {
        lab.try_with(&[key], &jwt).exits(77).says("no key of its issuer has signed it");
    }
}

#[test]
fn a_machine_enrols_with_es512() {
    let mut lab = Lab::new();
    let [(key, jwt)] = lab.sign([plain("ES512")]);
    lab.site.server.stop();
    files::write(&lab.issuer.keys_file(), &json!({ "keys": [key] }).to_string());
    lab.site.server.start();
    let file = lab.site.master.sandbox.path("jwt");
    files::write(&file, &jwt);
    let machine = lab.site.machine().with_key();
    let arguments = format!("--id web1 --proof-file {}", file.display());
    machine.enroll(&lab.site.server.token("--public"), &arguments).outcome("accepted");
    lab.site.assert_accepts("web1", &machine);
}

#[test]
fn a_keys_numbers_may_have_a_leading_zero_or_lack_one_or_be_padded() {
    let lab = Lab::new();
    let [(rsa, by_rsa), curves @ ..] = lab.sign(["RS256", "ES256", "ES384", "ES512"].map(plain));
    let with_zero = |key: &Value, field: &str| {
        with(key, field, URL_SAFE_NO_PAD.encode([vec![0], bytes_of(key, field)].concat()))
    };
    let padded = URL_SAFE.encode(bytes_of(&rsa, "n"));
    assert!(padded.ends_with('='));
    for key in [with_zero(&rsa, "n"), with_zero(&rsa, "e"), with(&rsa, "n", padded)] {
        lab.try_with(&[key], &by_rsa).succeeds();
    }
    for (key, jwt) in curves {
        let x = bytes_of(&key, "x");
        let short = URL_SAFE_NO_PAD.encode(x.strip_prefix(&[0]).unwrap());
        lab.try_with(&[with(&key, "x", short)], &jwt).succeeds();
        lab.try_with(&[with_zero(&key, "y")], &jwt).succeeds();
    }
}

#[test]
fn a_key_that_cannot_be_used_spoils_no_other_and_its_fault_is_named() {
    let lab = Lab::new();
    let [(good, jwt)] = lab.sign([(json!({ "alg": "RS256", "kid": "one" }), "RS256")]);
    let modulus = |first: u8, length: usize| {
        with(&good, "n", URL_SAFE_NO_PAD.encode([vec![first], vec![0xff; length - 1]].concat()))
    };
    let long = URL_SAFE_NO_PAD.encode([1; 33]);
    let unusable = [
        (json!({ "kty": "AKP", "alg": "ML-DSA-65", "pub": "AAAA" }), "its type AKP is not supported"),
        (json!({ "kty": "OKP", "crv": "Ed448", "x": "AAAA" }), "its curve Ed448 is not supported"),
        (json!({ "kty": "EC", "crv": "secp256k1" }), "its curve secp256k1 is not supported"),
        (json!({ "kty": "EC", "crv": "P-256", "x": long, "y": long }), "its x is too long"),
        (json!({ "kty": "oct", "k": "c2VjcmV0" }), "it is a shared secret"),
        (json!({ "kty": "RSA", "x5c": ["AAAA"] }), "it has no n"),
        (with(&good, "use", "enc"), "it is for encryption"),
        (with(&good, "n", "not base64!"), "its n is not base64url"),
        (with(&good, "n", "AAAA"), "it has 0 bits"),
        (modulus(0x7f, 256), "it has 2047 bits"),
        (modulus(0x01, 1025), "it has 8193 bits"),
    ];
    let mut all: Vec<_> = unusable.iter().map(|(key, _)| key.clone()).collect();
    all.extend([json!(null), json!("text"), json!([]), modulus(0xff, 1024), with(&good, "e", "")]);
    all.push(with(&good, "kid", "one"));
    lab.try_with(&all, &jwt).succeeds();

    for (key, reason) in unusable {
        let keys = [with(&key, "kid", "one"), with(&good, "kid", "two")];
        lab.try_with(&keys, &jwt).exits(77).says(format!("key one cannot be used: {reason}"));
        lab.try_with(&[key], &jwt).exits(77).says(reason);
    }
    lab.try_with(&[modulus(0xff, 1024)], &jwt).exits(77).says("no key of its issuer has signed it");

    let after_others = |count: usize| {
        let mut keys = vec![with(&good, "kid", "other"); count];
        keys.push(with(&good, "kid", "one"));
        lab.try_with(&keys, &jwt)
    };
    after_others(99).succeeds();
    after_others(100).exits(77).says("only the first 100 keys count");
}

#[test]
fn an_algorithm_or_an_extension_that_is_not_supported_is_named() {
    let lab = Lab::new();
    let cases = [
        (json!({ "alg": "ES256K" }), "its algorithm ES256K is not one of RS256"),
        (json!({ "alg": "ML-DSA-65" }), "its algorithm ML-DSA-65 is not"),
        (json!({ "alg": "none" }), "its algorithm none is not"),
        (json!({ "alg": "rs256" }), "its algorithm rs256 is not"),
        (json!({ "alg": "HS512" }), "a shared secret (HS512)"),
        (json!({ "alg": "RS256", "crit": ["b64"], "b64": false }), "its header has crit"),
    ];
    let proofs = lab.sign(cases.clone().map(|(header, _)| (header, "RS256")));
    for ((key, jwt), (_, cause)) in proofs.into_iter().zip(cases) {
        lab.try_with(&[key], &jwt).exits(77).says(cause);
    }
}
