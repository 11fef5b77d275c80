//! The signature algorithms that a proof may use, by their names in RFC 7518, RFC 8037 and RFC 9864.

use aws_lc_rs::signature::{self, RsaParameters, VerificationAlgorithm};

pub struct Algorithm {
    pub name: &'static str,
    pub scheme: Scheme,
}

pub enum Scheme {
    Rsa(&'static RsaParameters),
    /// The algorithm fixes the curve, which is named as in a key's `crv`.
    Curve(&'static str, &'static dyn VerificationAlgorithm),
}

/// All are asymmetric. With any other, whoever can check a proof could make one.
static ALL: [Algorithm; 11] = [
    Algorithm { name: "RS256", scheme: Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA256) },
    Algorithm { name: "RS384", scheme: Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA384) },
    Algorithm { name: "RS512", scheme: Scheme::Rsa(&signature::RSA_PKCS1_2048_8192_SHA512) },
    Algorithm { name: "PS256", scheme: Scheme::Rsa(&signature::RSA_PSS_2048_8192_SHA256) },
    Algorithm { name: "PS384", scheme: Scheme::Rsa(&signature::RSA_PSS_2048_8192_SHA384) },
    Algorithm { name: "PS512", scheme: Scheme::Rsa(&signature::RSA_PSS_2048_8192_SHA512) },
    Algorithm { name: "ES256", scheme: Scheme::Curve("P-256", &signature::ECDSA_P256_SHA256_FIXED) },
    Algorithm { name: "ES384", scheme: Scheme::Curve("P-384", &signature::ECDSA_P384_SHA384_FIXED) },
    Algorithm { name: "ES512", scheme: Scheme::Curve("P-521", &signature::ECDSA_P521_SHA512_FIXED) },
    Algorithm { name: "EdDSA", scheme: Scheme::Curve("Ed25519", &signature::ED25519) },
    Algorithm { name: "Ed25519", scheme: Scheme::Curve("Ed25519", &signature::ED25519) },
];

impl Algorithm {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|algorithm| algorithm.name == name)
    }

    pub fn names() -> Vec<&'static str> {
        ALL.iter().map(|algorithm| algorithm.name).collect()
    }
}
