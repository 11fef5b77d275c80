//! The deployment's TLS key, which every agent and token pins.

use std::path::Path;

use saltward_base::durable::NewFile;
use saltward_base::{Kind, Result, text};
use saltward_proto::Secret;
use saltward_proto::tls::Identity;

use crate::registry::Registry;

pub fn load_or_make(path: &Path, registry: &Registry) -> Result<(Identity, Secret)> {
    let on_disk = text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?.map(Secret::from);
    let pem = match (on_disk, registry.backed_up_identity()?) {
        (Some(pem), None) => pem,
        (Some(pem), Some(backed_up)) if pem == backed_up => pem,
        (Some(_), Some(_)) => {
            return Err(Kind::Config
                .because(
                    "identity-differs",
                    format_args!("the restored registry came with another TLS key than {}", path.display()),
                )
                .next("Move that file away, and the backup's key, which its agents trust, is put there."));
        }
        (None, backed_up) => {
            if backed_up.is_none() && registry.last_seq()? > 0 {
                tracing::warn!(
                    "{} is missing: every agent and token will refuse the new key that is made now",
                    path.display()
                );
            }
            let pem = backed_up.map_or_else(Identity::generate_pem, Ok)?;
            NewFile::with_mode(0o600).write(path, pem.expose())?;
            pem
        }
    };
    let identity = Identity::from_pem(pem.expose()).map_err(|failure| {
        Kind::Config
            .because("bad-identity", format_args!("{}: {}", path.display(), failure.message))
            .next("Restore that file. With a new key, every agent needs a new token.")
    })?;
    registry.forget_backed_up_identity()?;
    Ok((identity, pem))
}
