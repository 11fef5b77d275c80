//! Signing JWTs with OpenSSL, as a platform would, and as a forger would.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Key, Sandbox, files, run};

/// Takes a header, claims, and the arguments of `openssl dgst` that sign. `AUDIENCE` in the claims is filled in.
const SIGN: &str = r#"encode() { basenc --base64url -w0 | tr -d =; }
text=$(printf %s "$1" | encode).$(printf %s "$2" | sed "s/AUDIENCE/${SALTWARD_AUDIENCE:-}/" | encode)
shift 2
echo "$text.$([ $# = 0 ] || printf %s "$text" | openssl dgst -sha256 -binary "$@" | encode)""#;

const MODULUS: &str =
    "openssl rsa -noout -modulus -in key | cut -d= -f2 | basenc -d --base16 | basenc --base64url -w0";

/// Its keys are in a file, so nothing is ever fetched.
pub struct Issuer {
    dir: PathBuf,
    sandbox: Sandbox,
}

impl Issuer {
    pub const NAME: &str = "http://127.0.0.1/issuer";

    pub fn new(sandbox: &Sandbox) -> Self {
        Self::with_key(sandbox, &sandbox.key())
    }

    pub fn with_key(sandbox: &Sandbox, key: &Key) -> Self {
        let issuer = Self { dir: sandbox.new_dir("issuer"), sandbox: sandbox.clone() };
        files::write_script(&issuer.dir.join("sign"), SIGN);
        issuer.rotate_to(key);
        issuer
    }

    /// Withdraws the old key.
    pub fn rotate_to(&self, key: &Key) {
        files::write(&self.dir.join("key"), &key.private);
        let modulus =
            run(self.sandbox.command("sh").args(["-c", MODULUS]).current_dir(&self.dir)).succeeds().stdout;
        let key = json!({ "kty": "RSA", "n": modulus.trim_end_matches('='), "e": "AQAB" });
        // With keys that are of no use, and must spoil nothing.
        let keys = json!({ "keys": [{ "kty": "novel" }, { "kty": "oct", "k": "c2VjcmV0" }, key] });
        files::write(&self.dir.join("new"), &keys.to_string());
        std::fs::rename(self.dir.join("new"), self.keys_file()).unwrap();
    }

    pub fn keys_file(&self) -> PathBuf {
        self.dir.join("keys.json")
    }

    /// `[join.NAME]` for the project `shop`, with further `lines`.
    pub fn rule(&self, name: &str, lines: &str) -> String {
        let (issuer, file) = (Self::NAME, self.keys_file());
        format!(
            "[join.{name}]\nissuer = '{issuer}'\nkeys-file = '{}'\nclaims = {{ '/project' = 'shop' }}\n{lines}\n",
            file.display()
        )
    }

    /// The rule that takes what [`Self::flag`] proves, into the pool `web`.
    pub fn minion_rule(&self) -> String {
        self.rule("web", "id = '{/name}'\nmachine = '{/machine}'\npool = 'web'")
    }

    /// `--proof-command` for a machine of the project `shop`.
    pub fn flag(&self, name: &str, machine: &str) -> String {
        self.flag_for(json!({ "name": name, "machine": machine }))
    }

    /// The same with any claims. `iss`, `aud`, `exp` and `project` are added where they are absent.
    pub fn flag_for(&self, claims: Value) -> String {
        format!("--proof-command {}", shlex::try_quote(&self.command(claims)).unwrap())
    }

    pub fn command(&self, claims: Value) -> String {
        self.signing(json!({ "alg": "RS256" }), claims, &["-sign", self.dir.join("key").to_str().unwrap()])
    }

    /// A command that prints a JWT with any header, for which `openssl dgst` gets `arguments`.
    pub fn signing(&self, header: Value, claims: Value, arguments: &[&str]) -> String {
        let mut all =
            json!({ "iss": Self::NAME, "aud": "AUDIENCE", "exp": 4_000_000_000_u64, "project": "shop" });
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        all.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let parts = [self.dir.join("sign").display().to_string(), header.to_string(), all.to_string()];
        shlex::try_join(parts.iter().map(String::as_str).chain(arguments.iter().copied())).unwrap()
    }

    /// Saves what `command` prints for `audience`.
    #[track_caller]
    pub fn save(&self, command: &str, audience: &str) -> PathBuf {
        let printed =
            run(self.sandbox.command("sh").args(["-c", command]).env("SALTWARD_AUDIENCE", audience))
                .succeeds();
        let file = self.sandbox.new_dir("proof").join("jwt");
        files::write(&file, &printed.stdout);
        file
    }
}
