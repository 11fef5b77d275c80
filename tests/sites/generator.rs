//! Configs as people and tools write them, rightly and wrongly.

use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use saltward_tests::files;

/// In values, `@` becomes the case's folder.
const IDS: &[&str] = &[
    "web1",
    "Web1.example",
    "'007'",
    "007",
    "010",
    "-010",
    "0_10",
    "09",
    "0x1F",
    "0b11",
    "1_000",
    "1:30",
    "1.10",
    "1.",
    ".5",
    "1e3",
    "1.0e+3",
    "yes",
    "Off",
    "y",
    "~",
    "",
    "''",
    "2024-01-02",
    "10.0.0.1",
    "\"a\\u00e9\"",
    "a b",
    "a#b",
    "a #b",
    "'a'#b",
    "host.",
    "!!str 007",
    "!!int '12'",
    "!!python/unicode x",
    ">-\n  two\n  words",
    "|\n  text",
    "sdb://vars/NAME",
    "[a]",
    "hi!,",
];
const FOLDERS: &[&str] = &[
    "/srv/x",
    "srv/x",
    "/srv/x/",
    "/srv//x/../y",
    "@/in",
    "@",
    "@x",
    "../up",
    "'/with space'",
    "/é",
    "sdb://vars/DIR",
    "/a/very/long/way/down/to/where/the/sockets/lie",
];
const FLAGS: &[&str] =
    &["True", "False", "yes", "no", "on", "OFF", "0", "1", "'False'", "''", "", "[]", "y", "0.0", "{}"];
const PORTS: &[&str] = &["4516", "'4517'", "04518", "0x11a7", "4_520"];

const BOTH: &[(&str, &[&str])] = &[
    ("id", IDS),
    ("id", IDS),
    ("root_dir", &["@", "@/", "@/sub/..", "/"]),
    ("pki_dir", FOLDERS),
    ("append_domain", &["example", "''", "1.example"]),
    (
        "hash_type",
        &[
            "sha256", "SHA256", "Sha512", "md5", "sha1", "sha224", "sha384", "sha3_256", "SHA3_512",
            "sha3_224", "sha3_384", "blake2b", "blake2s", "sha-256",
        ],
    ),
    ("transport", &["zeromq", "tcp"]),
];
const MASTER: &[(&str, &[&str])] = &[
    ("cachedir", FOLDERS),
    ("sock_dir", FOLDERS),
    ("autoreject_file", FOLDERS),
    ("ret_port", PORTS),
    ("loop_interval", &["1", "2.5", "'30'"]),
    ("user", &["salt", "'root'"]),
    ("open_mode", FLAGS),
    ("auto_accept", FLAGS),
    ("rotate_aes_key", FLAGS),
    ("preserve_minion_cache", FLAGS),
    ("order_masters", FLAGS),
    ("master_sign_pubkey", FLAGS),
    ("cluster_id", &["one", ""]),
    ("cluster_pki_dir", &["/shared", "''"]),
    ("ipc_mode", &["ipc", "tcp"]),
    ("tcp_master_pub_port", PORTS),
    ("keysize", &["many", "[1]"]),
];
const MINION: &[(&str, &[&str])] = &[
    (
        "master",
        &["salt.example", "10.0.0.1:4516", "[a, b]", "\n- b\n- c", "['[::1]:2']", "sdb://vars/MASTER"],
    ),
    ("master", &["[a]", "[d, a]"]),
    ("master_port", PORTS),
    ("master_finger", &["'ab:cd'", "ab:cd", "''", ""]),
    ("verify_master_pubkey_sign", FLAGS),
    ("minion_id_caching", FLAGS),
    ("keysize", &["2048", "4_096"]),
    ("append_minionid_config_dirs", &["[pki_dir]", "[cachedir]", "[]", "pki_dir"]),
    ("open_mode", FLAGS),
    ("ret_port", &["none", "{a: 1}"]),
];

/// Lines that set nothing of ours, unless by a merge. Salt takes some and not others.
const NOISE: &[&str] = &[
    "# a comment!, with: [things",
    "",
    "limit: .inf",
    "floor: -.INF",
    "odd: .nan",
    "big: 123456789012345678901234567890123456789012345",
    "grains:\n  role: 'web'#x",
    "nodes: {1: x, yes: [a,\nb]}",
    "twins: {1: a, 1.0: b}",
    "twice: 1\ntwice: 2",
    "deep:\n  a: 1\n  a: 2",
    "tabbed:\t1",
    "bad:\n\t- 1",
    "open: [1",
    "quoted: \"one\ntwo\"",
    "when: 2001-12-14t21:59:43.10-05:00",
    "bytes: !!binary aGk=",
    "set: !!set {a, b}",
    "vault: !vault x",
    "empty: [!!str, x]",
    "equals: =",
    "=: 1",
    "? [a]\n: 1",
    "base: &base {id: merged, pki_dir: /merged}\n<<: *base",
    "<<: [{append_domain: one}, {hash_type: md5}]",
    "<<: [{a: 1}, {a: 2}]",
    "alias: *missing",
    "first: &x 1\nsecond: &x 2",
    "text: |\n  id: not this",
    "jinja: {{ value }}",
    "percent: %x",
    "reactor:\n- 'salt/*':\n  - /a.sls",
    "---",
    "...",
];

const FILES: &[&str] = &[
    "ROLE.d/10.conf",
    "ROLE.d/2.conf",
    "ROLE.d/Z.conf",
    "ROLE.d/a.conf",
    "ROLE.d/.h.conf",
    "ROLE.d/b.conf.bak",
    "extra/a",
    "extra-b/a",
    "more.yaml",
];
const INCLUDES: &[&str] = &[
    "extra/*",
    "'extra*/a'",
    "[more.yaml, extra/a]",
    "@/more.yaml",
    "missing/*",
    "'**/a'",
    "",
    "ROLE.d/.*",
    "./extra/../more.yaml",
];

pub struct Generator(StdRng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// Writes the files of one config into `folder`.
    pub fn write(&mut self, folder: &Path, role: &str) {
        let write = |name: &str, text: String| {
            let text = text.replace('@', folder.to_str().unwrap()).replace("ROLE", role);
            files::write(&folder.join(name.replace("ROLE", role)), &text);
        };
        let mut includes = Vec::new();
        for name in ["include", "default_include"] {
            includes.extend(self.0.random_bool(0.3).then(|| format!("{name}: {}", self.pick(INCLUDES))));
        }
        write(
            if self.0.random_bool(0.05) { "ROLE.template" } else { "ROLE" },
            self.text(role, includes, 0.1),
        );
        for name in FILES {
            let nested =
                (name.contains('/') && self.0.random_bool(0.2)).then(|| "include: ../more.yaml".into());
            if self.0.random_bool(0.35) {
                write(name, self.text(role, nested.into_iter().collect(), 0.6));
            }
        }
        if self.0.random_bool(0.5) {
            write(
                "etc/salt/minion_id",
                self.pick(&["cached\n", " cached \r\nmore", "\u{feff}cached", "localhost", ""]).into(),
            );
        }
    }

    fn text(&mut self, role: &str, mut lines: Vec<String>, noise: f64) -> String {
        let options = [BOTH, if role == "master" { MASTER } else { MINION }].concat();
        let mut names = Vec::new();
        for _ in 0..self.0.random_range(0..7) {
            let (name, values) = self.pick(&options);
            if !names.contains(&name) {
                names.push(name);
                lines.push(format!("{name}: {}", self.pick(values)));
            }
        }
        if self.0.random_bool(noise) {
            let (place, line) = (self.0.random_range(0..=lines.len()), self.pick(NOISE));
            lines.insert(place, line.into());
        }
        let mut text: Vec<char> = (lines.join("\n") + self.pick(&["\n", "\n", "", "\n\n"])).chars().collect();
        // A typing mistake.
        if self.0.random_bool(noise / 4.0) {
            let place = self.0.random_range(0..=text.len());
            text.insert(
                place,
                self.pick(&[
                    ' ', '\n', '\t', ':', '#', '\'', '"', '-', '[', ',', '!', '&', '|', '\u{a0}', '\u{85}',
                ]),
            );
        }
        let text = String::from_iter(text);
        match self.0.random_range(0..8) {
            0 => text.replace('\n', "\r\n"),
            1 => format!("\u{feff}{text}"),
            _ => text,
        }
    }
}
