//! The kinds of key that Salt's `key_type` names.

use std::fmt;

use rsa::pkcs8::ObjectIdentifier;

/// A kind of key that saltward can make and prove. A key of any other kind is still a key, and has no `KeyKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa,
    Ed25519,
    MlDsa44,
    MlDsa65,
    MlDsa87,
}

impl KeyKind {
    pub const ALL: [Self; 5] = [Self::Rsa, Self::Ed25519, Self::MlDsa44, Self::MlDsa65, Self::MlDsa87];

    /// The kind that this value of `key_type` names.
    pub fn named(key_type: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.key_type() == key_type)
    }

    /// Its name in Salt's config.
    pub fn key_type(self) -> &'static str {
        match self {
            Self::Rsa => "rsa",
            Self::Ed25519 => "ed25519",
            Self::MlDsa44 => "mldsa44",
            Self::MlDsa65 => "mldsa65",
            Self::MlDsa87 => "mldsa87",
        }
    }

    /// Salt's names for the signatures of such a key that saltward can verify. For RSA, the two that releases
    /// before 3008.7 know come first.
    pub fn signing_algorithms(self) -> &'static [&'static str] {
        match self {
            Self::Rsa => &[
                "PKCS1v15-SHA224",
                "PKCS1v15-SHA1",
                "PKCS1v15-SHA256",
                "PKCS1v15-SHA384",
                "PKCS1v15-SHA512",
                "PSS-SHA256",
                "PSS-SHA384",
                "PSS-SHA512",
            ],
            Self::Ed25519 => &["Ed25519-NONE"],
            Self::MlDsa44 => &["MLDSA44-NONE"],
            Self::MlDsa65 => &["MLDSA65-NONE"],
            Self::MlDsa87 => &["MLDSA87-NONE"],
        }
    }

    pub(crate) fn with_oid(oid: ObjectIdentifier) -> Option<Self> {
        const OIDS: [(KeyKind, ObjectIdentifier); 5] = [
            (KeyKind::Rsa, rsa::pkcs1::ALGORITHM_OID),
            (KeyKind::Ed25519, ObjectIdentifier::new_unwrap("1.3.101.112")),
            (KeyKind::MlDsa44, ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.3.17")),
            (KeyKind::MlDsa65, ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.3.18")),
            (KeyKind::MlDsa87, ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.3.19")),
        ];
        OIDS.into_iter().find(|(_, known)| *known == oid).map(|(kind, _)| kind)
    }

    /// The size of the bare public key. `None` for RSA, which has many.
    pub(crate) fn public_bytes(self) -> Option<usize> {
        match self {
            Self::Rsa => None,
            Self::Ed25519 => Some(32),
            Self::MlDsa44 => Some(1312),
            Self::MlDsa65 => Some(1952),
            Self::MlDsa87 => Some(2592),
        }
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rsa => "RSA",
            Self::Ed25519 => "Ed25519",
            Self::MlDsa44 => "ML-DSA-44",
            Self::MlDsa65 => "ML-DSA-65",
            Self::MlDsa87 => "ML-DSA-87",
        })
    }
}
