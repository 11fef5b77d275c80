use std::fs;
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rsa::pkcs8::{EncodePublicKey, LineEnding};
use saltward_base::Result;
use saltward_proto::messages::{Heartbeat, Outcome};
use saltward_proto::{Contact, KeyId, MinionId, Secret, Token};
use saltward_salt::{Folder, KeyStore, KeyText, MasterConfig};
use tempfile::TempDir;

use crate::admin::{CreateToken, Scope};
use crate::guardian::{Ask, Guardian, UNSETTLED};
use crate::hints::Hint;
use crate::registry::{Mark, Registry};
use crate::settings::Settings;
use crate::time::Now;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

/// A well-formed public key. Nobody has its private half, and at this level nobody needs it.
pub fn key(number: usize) -> KeyText {
    let mut modulus = [0_u8; 256];
    rand::rngs::StdRng::seed_from_u64(number as u64).fill(&mut modulus[..]);
    (modulus[0], modulus[255]) = (modulus[0] | 0x80, modulus[255] | 1);
    let key = rsa::PublicKey::new(rsa::BoxedUint::from_be_slice(&modulus, 2048).unwrap(), 65_537_u32.into());
    KeyText::parse(&key.unwrap().to_public_key_pem(LineEnding::LF).unwrap()).unwrap()
}

pub struct World {
    guardian: Guardian,
    pub store: KeyStore,
    pub now: Now,
    settings: Arc<Settings>,
    root: TempDir,
}

impl World {
    pub fn new(settings: &str) -> Self {
        // In memory where possible, since these tests sync thousands of times.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        fs::write(root.path().join("master"), format!("root_dir: {}\npki_dir: pki", root.path().display()))
            .unwrap();
        Folder::ALL
            .iter()
            .for_each(|folder| fs::create_dir_all(root.path().join("pki").join(folder.name())).unwrap());
        let settings: Arc<Settings> =
            Arc::new(saltward_base::settings::parse(settings, root.path()).unwrap());
        let now = Now { wall: "2030-01-01T00:00:00Z".parse().unwrap(), ..Now::default() };
        let guardian = Self::boot(&root, &settings, now);
        Self { store: guardian.store.clone(), guardian, now, settings, root }
    }

    fn boot(root: &TempDir, settings: &Arc<Settings>, now: Now) -> Guardian {
        let registry = match &settings.database {
            Some(database) => Registry::in_postgres(database, 1),
            None => Registry::in_file(&root.path().join("registry.db"), 1),
        };
        let registry = registry.unwrap();
        let now = Now { watch: registry.mark(Mark::Watch).unwrap().unwrap_or_default(), ..now };
        Guardian::start(
            registry,
            Arc::new(MasterConfig::load(root.path()).unwrap()),
            settings.clone(),
            "salt",
            false,
            now,
        )
        .unwrap()
    }

    /// As after a kill: whatever was only in memory is lost.
    pub fn restart(&mut self) {
        // A shared registry takes no second connection for one master.
        self.guardian.registry = Registry::in_file(&self.root.path().join("unused.db"), 1).unwrap();
        self.guardian = Self::boot(&self.root, &self.settings, self.now);
        self.now = self.guardian.now;
    }

    pub fn guardian(&mut self) -> &mut Guardian {
        self.guardian.at(self.now)
    }

    pub fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now = self.now.after(SECOND);
            self.guardian().observe().unwrap();
        }
    }

    pub fn token(&mut self, scope: Scope) -> Secret {
        let contact = Contact { servers: vec!["salt".parse().unwrap()], pins: vec![KeyId::of(b"pin")] };
        let request = CreateToken { scope, pool: "web".parse().unwrap(), ttl: None };
        let token = self.guardian().create_token(&request, contact).unwrap().token;
        token.expose().parse::<Token>().unwrap().secret.unwrap()
    }

    pub fn pool_token(&mut self) -> Secret {
        self.token(Scope::Pool { glob: "*".parse().unwrap(), uses: None })
    }

    /// `None` while the id's files are settling.
    pub fn ask(&mut self, ask: &Ask) -> Option<Outcome> {
        let answer: Result<_> = self.guardian().enrol(ask);
        answer
            .map(|answer| answer.outcome)
            .inspect_err(|failure| assert_eq!(failure.code, UNSETTLED, "{failure}"))
            .ok()
    }

    pub fn enrol(&mut self, id: &MinionId, key: &KeyText, secret: Option<&Secret>) -> Outcome {
        self.ask(&Ask {
            id: id.clone(),
            key: key.clone(),
            secret: secret.cloned(),
            endorsed_by: None,
            run: Some(1),
            is_repeat: false,
        })
        .unwrap()
    }

    /// Says whether the key is enrolled.
    pub fn heartbeat(&mut self, id: &MinionId, key: &KeyText) -> bool {
        let beat = Heartbeat { id: id.clone(), run: Some(1), key_on_disk: Some(key.id()) };
        self.guardian.roster.heartbeat(key.id(), &beat, self.settings.heartbeat.0, self.now).is_some()
    }

    pub fn file(&self, folder: Folder, id: &MinionId) -> Option<KeyId> {
        self.store.read_one(folder, id).unwrap().flatten().map(|key| key.id())
    }

    /// Writes or removes a file as someone else would, and tells the guardian as its watcher would.
    pub fn put(&mut self, folder: Folder, id: &MinionId, key: Option<&KeyText>) {
        match key {
            Some(key) => fs::write(self.store.path(folder, id), key.as_str()).unwrap(),
            None => self.store.remove(folder, id).unwrap(),
        }
        self.hint(id, Hint::default());
    }

    pub fn hint(&mut self, id: &MinionId, hint: Hint) {
        self.guardian.hints.add(id.clone(), hint);
    }

    pub fn is_archived(&self, id: &MinionId, key: KeyId) -> bool {
        let registry = &self.guardian.registry;
        registry.incarnation(id, key).unwrap().is_some()
            || registry.archived(id).unwrap().iter().any(|kept| kept.id() == key)
    }
}
