//! What ties a platform's signed statement, or a TPM's answer, to one request.

use saltward_base::{Failure, Kind};

use crate::{KeyId, MinionId, Secret};

/// A proof must fit into the head of a request.
pub const MOST_PROOF_BYTES: usize = 12 * 1024;

/// Names one deployment, one id, and the key that the connection proves. An inventory's report has no id.
pub fn audience(pin: KeyId, id: Option<&MinionId>, key: KeyId) -> String {
    let id = id.map_or("", MinionId::as_str);
    format!("saltward-{}", KeyId::of(format!("saltward proof 1\0{pin}\0{id}\0{key}").as_bytes()))
}

/// A JWT has dots, and a token's secret has none.
pub fn is_proof(credential: &Secret) -> bool {
    credential.expose().contains('.')
}

/// Reads a JWT as commands print it and people save it: quoted, wrapped, or among blank lines and comments.
/// An error names the `source`, and never quotes the text.
pub fn parse(text: &str, source: &str) -> Result<Secret, Failure> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let joined: String = lines.flat_map(str::split_whitespace).collect();
    let jwt = joined.trim_matches(['"', '\'']);
    let is_base64 =
        |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let fault = match jwt.len() {
        0 => "is empty",
        length if length > MOST_PROOF_BYTES => "is larger than 12 KiB",
        _ if jwt.split('.').count() != 3 || !jwt.split('.').all(is_base64) => "is not a JWT",
        _ => return Ok(jwt.to_owned().into()),
    };
    let next = "It must be the token alone: three parts in base64url, with dots between them.";
    Err(Kind::Config.because("bad-proof", format_args!("the proof from {source} {fault}")).next(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_audience_is_for_one_deployment_one_id_and_one_key() {
        let [a, b] = [b"a", b"b"].map(|bytes| KeyId::of(bytes));
        let [web1, web2] = ["web1", "web2"].map(|id| id.parse().ok());
        let (web1, web2) = (web1.as_ref(), web2.as_ref());
        let others = [audience(b, web1, a), audience(a, web2, a), audience(a, None, a), audience(a, web1, b)];
        assert!(!others.contains(&audience(a, web1, a)));
        assert!(!is_proof(&Secret::random()));
    }

    #[test]
    fn a_proof_is_read_as_it_is_saved_and_up_to_its_limit() {
        let read = |text: &str| parse(text, "x").map(|it| it.expose().to_owned()).map_err(|it| it.message);
        assert_eq!(read("\n# web1\n \"aa.b\n b.c-_\" \n\n"), Ok("aa.bb.c-_".into()));
        let long = |length: usize| format!("a.b.{}", "c".repeat(length - 4));
        assert!(read(&long(MOST_PROOF_BYTES)).is_ok());
        for (text, fault) in [
            (long(MOST_PROOF_BYTES + 1), "larger"),
            ("\n".into(), "empty"),
            ("a.b".into(), "not a JWT"),
            (r#"{"value": "a.b.c"}"#.into(), "not a JWT"),
        ] {
            assert!(read(&text).unwrap_err().contains(fault), "{fault}");
        }
    }
}
