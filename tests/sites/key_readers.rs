//! Generated and mutated key texts go through Salt's loader and fingerprint, and through saltward's reader.
//! `SALTWARD_SEED` and `SALTWARD_KEY_TEXTS` give another run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use saltward_proto::KeyId;
use saltward_salt::{FingerprintPrefix, HashType, KeyText, PlainKey, UnambiguousKey};
use saltward_tests::{Master, Salt, Sandbox, files};
use serde_json::json;

use crate::differential::number;

const PKCS1: &str = "
import sys
from cryptography.hazmat.primitives import serialization as s
print(s.load_pem_public_key(sys.argv[1].encode()).public_bytes(s.Encoding.PEM, s.PublicFormat.PKCS1).decode(), end='')";

/// For each text: the identity of the key that Salt loads from a file with it, and what `key.finger` prints.
const READ: &str = "
import hashlib, json, os, sys, salt.crypt, salt.utils.crypt
from cryptography.hazmat.primitives import serialization as s
def read(path, text):
    with open(path, 'wb') as file:
        file.write(text.encode())
    try:
        key = salt.crypt.get_rsa_pub_key(path)
        identity = hashlib.sha256(key.public_bytes(s.Encoding.DER, s.PublicFormat.SubjectPublicKeyInfo)).hexdigest()
    except Exception:
        identity = None
    fingerprint = salt.utils.crypt.pem_finger(path, sum_type='sha256')
    os.remove(path)
    return identity, fingerprint
with open(sys.argv[1]) as file:
    print(json.dumps([read(f'{sys.argv[1]}.{place}', text) for place, text in enumerate(json.load(file))]))";

const SCRAPS: [&str; 22] = [
    "-",
    "x",
    " ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    "\x0b",
    "\x0c",
    "\x1c",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "=",
    "AAAA",
    "# web1\n",
    "Comment: web1\n\n",
    "-----",
    "-----BEGIN PUBLIC KEY-----\n",
    "-----END PUBLIC KEY-----\n",
];

struct Generator {
    rng: StdRng,
    /// Two keys, each as SPKI and as PKCS #1.
    pems: Vec<String>,
}

impl Generator {
    fn text(&mut self) -> String {
        let pieces = [1, 1, 2, 3, 4, 5].choose(&mut self.rng).unwrap();
        let mut text: String = (0..*pieces).map(|_| self.piece()).collect();
        // Whatever is in the first and the last line is left out of a fingerprint.
        if self.rng.random_bool(0.2) {
            let pem = self.pems.choose(&mut self.rng).unwrap();
            let body: Vec<_> = pem.lines().filter(|line| !line.starts_with('-')).collect();
            text = format!("{}\n{}\nx", text.replace(['\r', '\n'], ""), body.join("\n"));
        }
        let mutations = [0, 0, 0, 1, 1, 3].choose(&mut self.rng).unwrap();
        (0..*mutations).fold(text, |text, _| self.mutate(&text))
    }

    fn scrap(&mut self) -> &'static str {
        SCRAPS.choose(&mut self.rng).unwrap()
    }

    fn piece(&mut self) -> String {
        let pem = self.pems.choose(&mut self.rng).unwrap().clone();
        let lines: Vec<_> = pem.lines().collect();
        let [begin, body @ .., end] = &lines[..] else { unreachable!() };
        match self.rng.random_range(0..12) {
            0..=2 => pem,
            3 => pem.replace('\n', "\r\n"),
            4 => {
                let digits: Vec<char> = body.concat().chars().collect();
                let width = self.rng.random_range(1..500);
                let lines: Vec<String> = digits.chunks(width).map(String::from_iter).collect();
                format!("{begin}\n{}\n{end}\n", lines.join("\n"))
            }
            5 => pem.replace('\n', "") + ["", "\n"].choose(&mut self.rng).unwrap(),
            6 => body.join("\n") + "\nx",
            7 => format!("-{pem}"),
            8 => pem.replace("PUBLIC", ["RSA PUBLIC", "PRIVATE"].choose(&mut self.rng).unwrap()),
            9 => pem.replace('\n', self.scrap()),
            _ => self.scrap().into(),
        }
    }

    fn mutate(&mut self, text: &str) -> String {
        let mut chars: Vec<char> = text.chars().collect();
        // The ends of lines and of the text are where readers differ.
        let line_ends = (0..chars.len()).filter(|&place| chars[place] == '\n');
        let mut places: Vec<usize> = line_ends.flat_map(|place| [place, place + 1]).collect();
        places.extend([0, chars.len(), self.rng.random_range(0..=chars.len())]);
        let start = *places.choose(&mut self.rng).unwrap();
        let end = chars.len().min(start + self.rng.random_range(0..3));
        let replacement = if self.rng.random_bool(0.7) { self.scrap() } else { "" };
        chars.splice(start..end, replacement.chars());
        chars.into_iter().collect()
    }
}

/// What saltward makes of one text.
struct Reading {
    /// The identity and fingerprint under which it could be approved.
    approved_as: Option<(KeyId, String)>,
    /// The honest key that it reinstates or is another form of, and the one whose fingerprint it matches.
    taken_for: Option<KeyId>,
    matches: Option<KeyId>,
    /// The honest key that it counts as once Salt has accepted it, and as which it could be put back.
    restored_as: Option<KeyId>,
}

fn reading(text: &str, honest: &[KeyText]) -> Option<Reading> {
    let shown = KeyText::shown(text)?;
    let accepted = UnambiguousKey::of(&KeyText::found(text)?);
    let honest_id = |id: KeyId| honest.iter().map(KeyText::id).find(|honest| *honest == id);
    let matches = honest.iter().find(|key| {
        let fingerprint: FingerprintPrefix = key.fingerprint(HashType::Sha256).to_string().parse().unwrap();
        fingerprint.matches(&shown, HashType::Sha256)
    });
    Some(Reading {
        approved_as: PlainKey::of(&shown)
            .map(|key| (key.id(), key.fingerprint(HashType::Sha256).to_string())),
        taken_for: honest_id(shown.id()),
        matches: matches.map(KeyText::id),
        restored_as: accepted.and_then(|key| honest_id(key.id())),
    })
}

/// How `ours` differs from what Salt has `loaded`. A key that Salt cannot load lets nobody in.
fn difference(ours: &Reading, loaded: Option<KeyId>, fingerprint: &str) -> Option<&'static str> {
    let is_another = |key: Option<KeyId>| key.is_some() && loaded.is_some() && key != loaded;
    let (approved_key, approved_fingerprint) = ours.approved_as.clone().unzip();
    if is_another(ours.taken_for) {
        Some("it is taken for another key than Salt loads")
    } else if is_another(ours.matches) {
        Some("it matches the fingerprint of another key than Salt loads")
    } else if is_another(ours.restored_as) {
        Some("it would be restored as another key than Salt loads")
    } else if is_another(approved_key) || (ours.taken_for.is_some() && loaded.is_none()) {
        Some("it would be approved as a key that Salt does not load")
    } else if approved_fingerprint.is_some_and(|ours| ours != fingerprint) {
        Some("it would be approved under another fingerprint than key.finger prints")
    } else {
        None
    }
}

on_salt!(what_saltward_would_let_in_is_the_key_that_salt_loads: V3006, V3007, V3008);
fn what_saltward_would_let_in_is_the_key_that_salt_loads(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt);
    let mut pems = vec![master.sandbox.key().public, master.sandbox.key().public];
    let pkcs1: Vec<_> =
        pems.iter().map(|pem| master.python(PKCS1, &[pem]).succeeds().stdout.clone()).collect();
    pems.extend(pkcs1);
    let honest: Vec<_> = pems.iter().map(|pem| KeyText::found(pem).unwrap()).collect();

    let mut generator = Generator { rng: StdRng::seed_from_u64(number("SALTWARD_SEED", 1)), pems };
    let texts: Vec<_> = (0..number("SALTWARD_KEY_TEXTS", 6000)).map(|_| generator.text()).collect();
    let file = master.root.join("texts.json");
    files::write(&file, &json!(texts).to_string());
    let theirs = master.python(READ, &[file.to_str().unwrap()]).succeeds().json();
    let theirs: Vec<(Option<KeyId>, String)> = serde_json::from_value(theirs).unwrap();
    assert_eq!(theirs.len(), texts.len());

    let mut approvable = 0;
    let mut loadable_only = 0;
    for (text, (loaded, fingerprint)) in texts.iter().zip(theirs) {
        let Some(ours) = reading(text, &honest) else { continue };
        assert_eq!(difference(&ours, loaded, &fingerprint), None, "{text:?}");
        approvable += usize::from(ours.approved_as.is_some());
        loadable_only += usize::from(ours.approved_as.is_none() && loaded.is_some());
    }
    assert!(
        approvable > texts.len() / 20 && loadable_only > texts.len() / 20,
        "{approvable}, {loadable_only}"
    );
}
