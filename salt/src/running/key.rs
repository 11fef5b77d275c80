//! Finding out which key a running master shows to minions.
//!
//! A master signs its refusal of an id that cannot be a file's name. It does that before it looks at its store, and
//! fires no event. The key that verifies the signature is the one that minions must trust.

use std::fs;
use std::path::{Path, PathBuf};

use saltward_base::{Result, text};
use serde_json::json;

use super::options::Answer;
use super::{FILES, cannot_ask};
use crate::{MasterConfig, PlainKey, ports};

const INVALID_ID: &str = "../saltward/key-check";

/// What Salt used before it could be told otherwise, and what it uses instead in FIPS mode.
const USUAL_SIGNING: &str = "PKCS1v15-SHA1";
const FIPS_SIGNING: &str = "PKCS1v15-SHA224";
const USUAL_ENCRYPTION: &str = "OAEP-SHA1";

/// `None` if the master signs with a key that is neither `last` nor in its folder.
pub(super) async fn identify(
    config: &MasterConfig,
    answer: &Answer,
    last: Option<PlainKey>,
) -> Result<Option<PlainKey>> {
    let is_fips = answer.options.get("fips_mode").is_some_and(|on| on == true);
    let algorithm =
        answer.text("signing_algorithm").unwrap_or(if is_fips { FIPS_SIGNING } else { USUAL_SIGNING });
    let nonce = hex::encode(rand::random::<[u8; 16]>());
    let request = json!({
        "cmd": "_auth",
        "id": INVALID_ID,
        "nonce": nonce,
        "sig_algo": algorithm,
        "enc_algo": answer.text("encryption_algorithm").unwrap_or(USUAL_ENCRYPTION),
    });
    let reply = ports::request(config, &request).await.map_err(cannot_ask)?;
    let (Some(message), Some(signature)) = (reply["load"].as_slice(), reply["sig"].as_slice()) else {
        return Ok(None);
    };
    if ports::unpack(message).map_err(cannot_ask)?["nonce"].as_str() != Some(&nonce) {
        return Ok(None);
    }

    let folders: Vec<PathBuf> = ["cluster_pki_dir", "pki_dir"]
        .iter()
        .filter_map(|option| Some(answer.text(option)?.into()))
        .collect();
    let in_files: Vec<_> =
        FILES.run(move || Ok(folders.iter().flat_map(|folder| keys_in(folder)).collect())).await?;
    // A release that does not know `sig_algo` ignores it.
    let has_signed =
        |key: &PlainKey| [algorithm, USUAL_SIGNING].iter().any(|it| key.verifies(message, signature, it));
    Ok(in_files.into_iter().chain(last).find(has_signed))
}

/// Salt 3008 names the file after the master's id, and earlier ones call it `master.pub`. That comes first, since
/// minions compare the text, and another file may hold the same key in another form.
fn keys_in(folder: &Path) -> Vec<PlainKey> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "pub") && path.is_file());
    paths.sort_by_key(|path| (!path.ends_with("cluster.pub"), !path.ends_with("master.pub"), path.clone()));
    paths.iter().filter_map(|path| PlainKey::from_text(&text::read(path).ok()??)).collect()
}

/// How a key is kept among the stored answers.
pub(super) mod as_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::PlainKey;

    pub fn serialize<S: Serializer>(key: &Option<PlainKey>, serializer: S) -> Result<S::Ok, S::Error> {
        key.as_ref().map(|key| key.as_str()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PlainKey>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        Ok(text.as_deref().and_then(PlainKey::from_text))
    }
}
