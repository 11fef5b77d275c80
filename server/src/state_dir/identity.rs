//! The deployment's TLS keys, which agents and tokens pin. There are two only while one is rotated.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use saltward_base::durable::NewFile;
use saltward_base::{Errands, Failure, IoContext, Kind, Result, lock, text};
use saltward_proto::Secret;
use saltward_proto::datagram::Sealer;
use saltward_proto::tls::{Identity, Keyring};

use crate::registry::Registry;

pub struct IdentityFile {
    pub path: PathBuf,
    pub keyring: Arc<Keyring>,
    pem: Mutex<Secret>,
    sealer: Mutex<Arc<Sealer>>,
    folder: Errands,
}

impl IdentityFile {
    pub fn load_or_make(path: &Path, registry: &Registry) -> Result<Self> {
        let others: Vec<_> = registry.other_masters().collect();
        let copy_it = |fault: &str| {
            Kind::Config
                .because(
                    "identity-differs",
                    format_args!("{} {fault}, and all servers must share one TLS key", path.display()),
                )
                .next(format_args!(
                    "Copy identity.pem there from the master {}.",
                    others.first().map_or("", |master| &master.name)
                ))
        };
        let backed_up = registry.backed_up_identity()?;
        let pem = match (read(path)?, backed_up.clone()) {
            (Some(pem), None) => pem,
            (Some(pem), Some(backed_up)) if pem == backed_up => pem,
            (Some(_), Some(_)) => {
                return Err(Kind::Config
                    .because(
                        "identity-differs",
                        format_args!(
                            "the restored registry came with another TLS key than {}",
                            path.display()
                        ),
                    )
                    .next(
                        "Move that file away, and the backup's key, which its agents trust, is put there.",
                    ));
            }
            (None, None) if !others.is_empty() => return Err(copy_it("is missing")),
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
        let keyring = Arc::new(Keyring::default());
        keyring.set(pem.expose()).map_err(|failure| unusable(path, &failure))?;
        let known: Vec<_> = others.iter().flat_map(|master| &master.presence.pins).collect();
        let is_new = registry.own_master().is_none();
        if is_new && !known.is_empty() && !keyring.pins().iter().any(|pin| known.contains(&pin)) {
            return Err(copy_it("holds another key than the other servers have"));
        }
        backed_up.map_or(Ok(()), |_| registry.forget_backed_up_identity())?;
        let folder = Errands::new("the folder of saltward's TLS key", Duration::from_secs(10));
        Ok(Self {
            path: std::path::absolute(path).or_cannot("find", path)?,
            keyring,
            sealer: Mutex::new(Sealer::new(&pem).into()),
            pem: pem.into(),
            folder,
        })
    }

    pub fn pem(&self) -> Secret {
        lock(&self.pem).clone()
    }

    pub fn sealer(&self) -> Arc<Sealer> {
        lock(&self.sealer).clone()
    }

    /// Takes up a change to the file. While that cannot be used, the keys stay as they were.
    pub async fn reread(&self) -> Result<()> {
        let path = self.path.clone();
        let pem = self.folder.run(move || read(&path)).await?.unwrap_or_else(|| String::new().into());
        let mut known = lock(&self.pem);
        if pem != *known {
            self.keyring.set(pem.expose()).map_err(|failure| unusable(&self.path, &failure))?;
            tracing::info!(keys = self.keyring.pins().len(), "the TLS keys have changed");
            *lock(&self.sealer) = Sealer::new(&pem).into();
            *known = pem;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Option<Secret>> {
    Ok(text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?.map(Secret::from))
}

fn unusable(path: &Path, failure: &Failure) -> Failure {
    Kind::Config
        .because("bad-identity", format_args!("{}: {}", path.display(), failure.message))
        .next("Restore that file. With a new key, every agent needs a new token.")
}
