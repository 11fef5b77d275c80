use base64::prelude::{BASE64_STANDARD, Engine};
use rsa::pkcs1::EncodeRsaPublicKey;
use rsa::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};

use super::*;
use crate::{FingerprintPrefix, HashType, PlainKey, UnambiguousKey};

const KEY: &str = include_str!("../../testdata/minion.pub");

fn key_of_bytes(bytes: usize) -> String {
    let modulus = rsa::BoxedUint::from_be_slice_vartime(&vec![0xff; bytes]);
    let exponent = rsa::BoxedUint::from_be_slice_vartime(&[1, 0, 1]);
    rsa::PublicKey::new_unchecked(modulus, exponent).to_public_key_pem(LineEnding::LF).unwrap()
}

fn honest() -> PlainKey {
    PlainKey::parse(KEY).unwrap()
}

/// Each is a stranger's key to the loader of some release of Salt, and [`KEY`] to some other reader.
fn disguises() -> [String; 7] {
    let stranger = key_of_bytes(256);
    let lines = fingerprinted_lines(KEY);
    [
        format!("-{KEY}{stranger}"),
        format!("ssh-rsa {} x\n{KEY}", fingerprinted_lines(&stranger).replace('\n', ".")),
        format!("ssh-rsa {} x\n{lines}x", fingerprinted_lines(&stranger).replace('\n', "")),
        stranger.replace("BEGIN", "BEGRSA IN").replace("END", "ENRSA D") + KEY,
        format!("-{}{}\n{lines}x", KEY.replace('\n', ""), stranger.replace('\n', "")),
        format!("{}\n{lines}x", stranger.replace('\n', "")),
        format!("-{KEY}{}{stranger}", " ".repeat(MAX_FILE_BYTES))[..MAX_FILE_BYTES].to_owned(),
    ]
}

fn odd_forms() -> [String; 6] {
    [
        KEY.repeat(2),
        format!("\u{feff}{KEY}"),
        format!("# web1\n{KEY}x"),
        KEY.replace('\n', " \n"),
        KEY.replace('\n', "\n\n"),
        KEY.replace('\n', ""),
    ]
}

#[test]
fn line_ends_make_no_other_key() {
    for text in [KEY.replace('\n', "\r\n"), KEY.trim().into(), format!("\n{KEY}\n")] {
        let other = PlainKey::parse(&text).unwrap();
        assert!(other.id() == honest().id() && other.reads_the_same(&honest()));
    }
}

#[test]
fn another_encoding_is_the_same_key_but_not_to_salt() {
    let pkcs1 = rsa::PublicKey::from_public_key_pem(KEY).unwrap().to_pkcs1_pem(LineEnding::LF).unwrap();
    for text in [pkcs1, KEY.replacen("d+\n", "d+", 1)] {
        let other = PlainKey::parse(&text).unwrap();
        assert!(other.id() == honest().id() && !other.reads_the_same(&honest()));
    }
}

#[test]
fn text_that_is_not_plain_has_no_authority() {
    let fingerprint: FingerprintPrefix = honest().fingerprint(HashType::Sha256).short().parse().unwrap();
    let relabelled = KEY.replace("PUBLIC KEY", "RSA PUBLIC KEY");
    for text in disguises().into_iter().chain(odd_forms()).chain([relabelled, KEY.replace("KQID", "")]) {
        assert_eq!(PlainKey::parse(&text).unwrap_err().code, "bad-key");
        let shown = KeyText::shown(&text).unwrap();
        assert_ne!(shown.id(), honest().id());
        for key in [shown, KeyText::found(&text).unwrap()] {
            assert_eq!(PlainKey::of(&key), None);
            assert!(!fingerprint.matches(&key, HashType::Sha256), "{text}");
        }
    }
}

#[test]
fn an_accepted_file_with_one_key_among_other_text_is_that_key() {
    for text in odd_forms() {
        let found = KeyText::found(&text).unwrap();
        assert_eq!((found.id(), found.form()), (honest().id(), Form::Odd));
        assert_eq!(found.id_when_shown(), KeyText::shown(&text).unwrap().id());
        assert_eq!(UnambiguousKey::of(&found).unwrap().as_str(), text);
    }
}

#[test]
fn a_file_that_could_be_two_keys_is_neither_and_cannot_be_written() {
    for text in disguises() {
        let found = KeyText::found(&text).unwrap();
        assert_eq!(found.form(), Form::Ambiguous);
        assert_eq!(found.id(), KeyText::shown(&text).unwrap().id());
        assert_eq!(UnambiguousKey::of(&found), None);
    }
}

#[test]
fn little_is_kept_of_a_strangers_text() {
    let [one, other] = ["x", "y"].map(|end| KeyText::shown(&format!("{KEY}{end:>15000}")).unwrap());
    assert!(one.as_str().len() < 200);
    assert!(one.id() != other.id() && !one.reads_the_same(&other));
}

#[test]
fn a_strangers_text_is_kept_whole_up_to_4_kib() {
    let is_whole = |size: usize| KeyText::shown(&"x".repeat(size)).unwrap().as_str().len() == size;
    assert!(is_whole(MAX_PLAIN_BYTES) && !is_whole(MAX_PLAIN_BYTES + 1));
}

#[test]
fn a_comment_is_harmless_while_it_is_too_short_to_hold_a_key() {
    let commented =
        |digits: usize| KeyText::found(&format!("# {}\n{KEY}", "x ".repeat(digits))).unwrap().form();
    assert_eq!(commented(FEWEST_KEY_DIGITS - 1), Form::Odd);
    assert_eq!(commented(FEWEST_KEY_DIGITS), Form::Ambiguous);
    assert_eq!(KeyText::found(&KEY[..300]).unwrap().form(), Form::Odd);
}

#[test]
fn a_plain_key_has_at_most_4_kib() {
    let padded = |size: usize| PlainKey::parse(&format!("{KEY:>size$}"));
    assert!(padded(MAX_PLAIN_BYTES).is_ok());
    assert!(padded(MAX_PLAIN_BYTES + 1).unwrap_err().message.contains("4 KiB"));
}

#[test]
fn a_file_is_trusted_only_if_it_was_read_to_its_end() {
    let padded = |size: usize| KeyText::found(&format!("{KEY:>size$}")).unwrap().form();
    assert_eq!(padded(MAX_FILE_BYTES - 1), Form::Odd);
    assert_eq!(padded(MAX_FILE_BYTES), Form::Ambiguous);
}

#[test]
fn a_key_has_2048_to_8192_bits() {
    for (bytes, is_allowed) in [(255, false), (256, true), (1024, true), (1025, false)] {
        let refusal = PlainKey::parse(&key_of_bytes(bytes)).err().map(|failure| failure.message);
        assert_eq!(refusal.is_none(), is_allowed);
        assert!(refusal.is_none_or(|message| message.contains(&format!("has {} bits", 8 * bytes))));
    }
}

#[test]
fn only_a_blank_file_holds_no_key() {
    assert_eq!(KeyText::found(" \r\n"), None);
    assert_eq!(KeyText::shown(" \r\n"), None);
    assert!(!KeyText::found("rubbish").unwrap().has_key());
    assert!(KeyText::found(&" ".repeat(MAX_FILE_BYTES)).is_some());
}

#[test]
fn an_ed25519_key_has_one_encoding() {
    let spki = |parameters: &[u8], key_bytes: u8| {
        let algorithm = [&[0x30, 5 + parameters.len() as u8, 6, 3, 0x2b, 0x65, 0x70], parameters].concat();
        let body = [algorithm, vec![3, key_bytes + 1, 0], vec![7; key_bytes.into()]].concat();
        let der = [vec![0x30, body.len() as u8], body].concat();
        format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", BASE64_STANDARD.encode(der))
    };
    assert_eq!(PlainKey::parse(&spki(&[], 32)).unwrap().kind(), Some(KeyKind::Ed25519));
    for damaged in [spki(&[5, 0], 32), spki(&[], 31), spki(&[], 33)] {
        assert!(PlainKey::parse(&damaged).is_err());
        assert!(!KeyText::found(&damaged).unwrap().has_key());
    }
}

#[test]
fn a_key_of_an_unknown_kind_is_a_key_but_cannot_be_enrolled() {
    let text = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().public_key_pem();
    let key = KeyText::found(&text).unwrap();
    assert!(key.has_key() && key.is_loadable() && PlainKey::of(&key).is_some());
    assert_eq!(key.kind(), None);
    assert!(PlainKey::parse(&text).unwrap_err().message.contains("not an RSA, Ed25519 or ML-DSA key"));
}
