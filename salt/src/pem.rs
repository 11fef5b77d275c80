//! Finding keys in PEM text as generously as any reader might. None of this gives a key authority.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rsa::pkcs1::{ALGORITHM_ID, ALGORITHM_OID, RsaPublicKeyRef};
use rsa::pkcs8::SubjectPublicKeyInfoRef;
use rsa::pkcs8::der::asn1::BitStringRef;
use rsa::pkcs8::der::{Decode, Encode};

use crate::KeyKind;

pub const BEGIN: &str = "-----BEGIN ";

/// The labels of a public key as SPKI, and as PKCS #1.
const PUBLIC_LABELS: [&str; 2] = ["PUBLIC KEY", "RSA PUBLIC KEY"];

/// Salt's parser skips text around a PEM block, such as the attributes that OpenSSL exports.
pub fn first_block(text: &str) -> Option<&str> {
    let block = &text[text.find(BEGIN)?..];
    let label = block.find("-----END ")? + "-----END ".len();
    block.get(..label + block[label..].find("-----")? + "-----".len())
}

/// Salt's parser takes what comes before a blank line for headers, so one may only follow the first line.
pub fn has_blank_line(block: &str) -> bool {
    let lines = block.replace("\r\n", "\n");
    lines.split(['\n', '\r', '\x0c']).skip(1).skip_while(|line| line.is_empty()).any(str::is_empty)
}

/// The label and the base64 text of the one PEM block that is all of `text`.
pub fn label_and_body(text: &str) -> Option<(&str, &str)> {
    let (label, rest) = text.strip_prefix(BEGIN)?.split_once("-----")?;
    let body = rest.strip_suffix("-----")?.strip_suffix(label)?.strip_suffix("-----END ")?;
    Some((label, body))
}

/// The label and the bytes of the one PEM block that is all of `text`, whatever white space it has.
pub fn decode_block(text: &str) -> Option<(&str, Vec<u8>)> {
    let (label, body) = label_and_body(text)?;
    Some((label, decode_base64(body)?))
}

fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    BASE64.decode(digits).ok()
}

/// The SPKI of the public key in the one PEM block that is all of `text`.
pub fn public_key_in(text: &str) -> Option<Vec<u8>> {
    let (label, der) = decode_block(text)?;
    spki_of(label, der)
}

/// The SPKI of the public key in base64 `text` that has no BEGIN and END lines.
pub fn public_key_in_base64(text: &str) -> Option<Vec<u8>> {
    let der = decode_base64(text)?;
    PUBLIC_LABELS.iter().find_map(|label| spki_of(label, der.clone()))
}

/// A key of a known kind has one SPKI, so that it has one identity.
fn spki_of(label: &str, der: Vec<u8>) -> Option<Vec<u8>> {
    match label {
        "PUBLIC KEY" => {
            let info = SubjectPublicKeyInfoRef::from_der(&der).ok()?;
            let is_well_formed = match KeyKind::with_oid(info.algorithm.oid) {
                Some(KeyKind::Rsa) => rsa_spki(info.subject_public_key.as_bytes()?)? == der,
                Some(kind) => {
                    info.algorithm.parameters.is_none()
                        && Some(info.subject_public_key.as_bytes()?.len()) == kind.public_bytes()
                }
                None => true,
            };
            is_well_formed.then_some(der)
        }
        "RSA PUBLIC KEY" => rsa_spki(&der),
        _ => None,
    }
}

fn rsa_spki(pkcs1: &[u8]) -> Option<Vec<u8>> {
    RsaPublicKeyRef::from_der(pkcs1).ok()?;
    let subject_public_key = BitStringRef::from_bytes(pkcs1).ok()?;
    SubjectPublicKeyInfoRef { algorithm: ALGORITHM_ID, subject_public_key }.to_der().ok()
}

/// `None` for a kind that saltward does not know.
pub fn kind_of(spki: &[u8]) -> Option<KeyKind> {
    KeyKind::with_oid(SubjectPublicKeyInfoRef::from_der(spki).ok()?.algorithm.oid)
}

/// `None` for another kind of key. It reads only the structure, so it works for sizes that the RSA library refuses.
pub fn modulus_bits(spki: &[u8]) -> Option<usize> {
    let spki = SubjectPublicKeyInfoRef::from_der(spki).ok()?;
    spki.algorithm.assert_algorithm_oid(ALGORITHM_OID).ok()?;
    let key = RsaPublicKeyRef::from_der(spki.subject_public_key.as_bytes()?).ok()?;
    let modulus = key.modulus.as_bytes();
    Some(modulus.len() * 8 - modulus.first()?.leading_zeros() as usize)
}
