//! RSA key pairs made ahead of time, in the form that Salt writes.

use std::io::Write;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::programs::target_dir;
use crate::{Salt, files, run};

/// Keys made for each start of Python.
const BATCH: usize = 16;

/// The library that Salt uses is ten times as quick at this as Debian's `openssl`.
const GENERATE: &str = "
import sys
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
for _ in range(int(sys.argv[2])):
    key = rsa.generate_private_key(65537, int(sys.argv[1]))
    private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.TraditionalOpenSSL, s.NoEncryption())
    public = key.public_key().public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo)
    sys.stdout.buffer.write(private + public)
";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub private: String,
    pub public: String,
}

impl Key {
    pub fn generate(bits: u32) -> Self {
        Self::parse(&generate(bits, 1))
    }

    /// Making keys is slow, so all tests draw on one numbered series that is kept under `target/`.
    pub(crate) fn numbered(number: usize) -> Self {
        let dir = target_dir().join("test-keys");
        let path = dir.join(format!("batch-{}", number / BATCH));
        if !path.exists() {
            files::make_dir(&dir);
            let mut staged = tempfile::NamedTempFile::new_in(&dir).unwrap();
            staged.write_all(generate(2048, BATCH).as_bytes()).unwrap();
            // Another test may have got there first, and its keys are as good.
            let _ = staged.persist_noclobber(&path);
        }
        Self::parse(files::read(&path).split_inclusive("END PUBLIC KEY-----\n").nth(number % BATCH).unwrap())
    }

    fn parse(both: &str) -> Self {
        let (private, public) = both.split_at(both.find("-----BEGIN PUBLIC").expect("a public key"));
        Self { private: private.to_owned(), public: public.to_owned() }
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.public)
    }
}

fn generate(bits: u32, count: usize) -> String {
    let mut python = Command::new(Salt::V3008.venv().join("bin/python"));
    run(python.args(["-c", GENERATE, &bits.to_string(), &count.to_string()])).succeeds().stdout
}

/// What `salt-call --local key.finger` prints for a public key.
pub fn fingerprint(public: &str) -> String {
    let body = public.lines().filter(|line| !line.is_empty() && !line.starts_with("-----"));
    let digest = Sha256::digest(body.flat_map(|line| [line, "\n"]).collect::<String>());
    digest.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

/// A well-formed public key that nobody has the private half of. It costs nothing to make.
pub fn public_key(number: usize) -> String {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let noise = [0_u8, 1].into_iter().flat_map(|half| Sha256::digest(format!("{number} {half}")));
    let line: String = noise.map(|byte| char::from(ALPHABET[usize::from(byte % 64)])).collect();
    // The third line of any key is from the middle of its modulus.
    let mut lines: Vec<_> = include_str!("../../salt/testdata/minion.pub").lines().collect();
    lines[3] = &line;
    lines.join("\n") + "\n"
}
