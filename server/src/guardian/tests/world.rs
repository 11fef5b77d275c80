use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use saltward_base::span::Span;
use saltward_proto::messages::{FullHeartbeat, Heartbeat, Outcome};
use saltward_proto::{Contact, KeyId, MinionId, Secret, Token};
use saltward_salt::{Folder, KeyStore, KeyText, MasterConfig, PlainKey};
use tempfile::TempDir;

use crate::api::{Changes, Problem, Prune, Scope, TokenOrder};
use crate::commands::enrol::Request;
use crate::commands::silence::LastPing;
use crate::commands::{inventory, prune, tokens};
use crate::guardian::{Guardian, Job, Next, Task};
use crate::keys::{Hint, Hints, UNSETTLED};
pub use crate::model::tests::{id, key};
use crate::model::{Listing, Now};
use crate::registry::{Context, Mark, Registry};
use crate::settings::Settings;
use crate::views;

pub const SECOND: Duration = Duration::from_secs(1);

/// So small that a few ids cross it.
const BATCH: usize = 2;

pub struct World {
    /// `None` from a kill until the restart.
    guardian: Option<Guardian>,
    master: u64,
    pub store: KeyStore,
    pub now: Now,
    settings: Arc<Settings>,
    root: TempDir,
}

impl World {
    pub fn new(settings: &str) -> Self {
        Self::numbered(1, settings)
    }

    /// One of the masters that share the database in `settings`.
    pub fn numbered(master: u64, settings: &str) -> Self {
        Self::configured(master, settings, |_| String::new())
    }

    /// The two masters of a Salt cluster, which share the first one's key store.
    pub fn cluster(settings: &str) -> [Self; 2] {
        let config = |store: &Path| format!("cluster_id: salt\ncluster_pki_dir: {}", store.display());
        let first = Self::configured(1, settings, config);
        let second = Self::configured(2, settings, |_| config(first.store.root()));
        [first, second]
    }

    /// `more_config` makes further lines for Salt's config from the path of `pki_dir`.
    fn configured(master: u64, settings: &str, more_config: impl Fn(&Path) -> String) -> Self {
        // In memory where possible, since these tests sync thousands of times.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let more_config = more_config(&root.path().join("pki"));
        let config = format!("root_dir: {}\npki_dir: pki\n{more_config}", root.path().display());
        fs::write(root.path().join("master"), config).unwrap();
        Folder::ALL
            .iter()
            .for_each(|folder| fs::create_dir_all(root.path().join("pki").join(folder.name())).unwrap());
        let settings: Arc<Settings> =
            Arc::new(saltward_base::settings::parse(settings, root.path()).unwrap());
        let now = Now { wall: "2030-01-01T00:00:00Z".parse().unwrap(), ..Now::default() };
        let guardian = Self::boot(&root, &settings, master, now);
        Self {
            store: guardian.context().key_store.clone(),
            guardian: Some(guardian),
            master,
            now,
            settings,
            root,
        }
    }

    fn boot(root: &TempDir, settings: &Arc<Settings>, master: u64, now: Now) -> Guardian {
        let registry = match &settings.database {
            Some(database) => Registry::in_postgres(database, master),
            None => Registry::in_file(&root.path().join("registry.db"), master),
        };
        let registry = registry.unwrap();
        let now = Now { listened: registry.mark(Mark::ListenTime).unwrap().unwrap_or_default(), ..now };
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

    /// Whatever was only in memory is lost, and a transaction that was open ends with its connection.
    pub fn kill(&mut self) {
        self.guardian = None;
    }

    pub fn restart(&mut self) {
        // A shared registry takes no second connection for one master.
        self.kill();
        let guardian = self.guardian.insert(Self::boot(&self.root, &self.settings, self.master, self.now));
        self.now = guardian.context().now;
    }

    pub fn guardian(&mut self) -> &mut Guardian {
        let guardian = self.guardian.as_mut().unwrap();
        self.now.listened = self.now.listened.max(guardian.context().now.listened);
        guardian.at(self.now)
    }

    pub fn cx(&mut self) -> &Context {
        self.guardian().context()
    }

    pub fn hints(&mut self) -> &Arc<Hints> {
        self.guardian().observer().hints()
    }

    pub fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now = self.now.after(SECOND);
            let owed = self.guardian().synced().unwrap().ids_with_work().unwrap();
            owed.chunks(BATCH).for_each(|ids| drop(self.guardian().reconcile(ids).unwrap()));
            self.observe();
        }
    }

    /// One round of the daemon's duty.
    pub fn observe(&mut self) {
        if self.hints().take_rescan() {
            let listed = self.store.ids().unwrap();
            self.guardian().begin_scan(listed).unwrap();
        }
        while self.guardian().observe(BATCH).unwrap() == Next::Turn {}
    }

    /// As an operator does who passes `--yes`.
    pub fn run(&mut self, task: Task) -> Result<Changes> {
        let mut job = Job::new(task).with_yes(true);
        loop {
            match job.advance(self.guardian().on_behalf_of("operator root"), BATCH) {
                Ok(Next::Turn) => {}
                Ok(Next::Pause) => self.pass(1),
                ended => return job.report(ended.map(drop)),
            }
        }
    }

    /// Prunes all that is silent. `ping` says who of them answers, or `None` if the master is down.
    pub fn prune(&mut self, ping: impl FnOnce(&[MinionId]) -> Option<HashSet<MinionId>>) -> Result<Changes> {
        let prune = Self::pruning(Vec::new());
        let plan = prune::plan(self.cx(), &prune)?;
        let asked: Vec<_> = plan.changed.into_iter().filter_map(|note| note.id).collect();
        let Some(answered) = ping(&asked) else { return Ok(Changes::default()) };
        self.run(Task::Prune(prune, self.pinged(asked, answered)))
    }

    /// A prune of the keys in `folders`, or of accepted ones, however briefly they have been unseen.
    pub fn pruning(folders: Vec<Folder>) -> prune::Pruning {
        let request = Prune {
            unseen_for: Span(Duration::ZERO),
            glob: None,
            exclude: Vec::new(),
            pool: None,
            history: false,
            folders,
        };
        prune::Pruning { request, yes: true, reach: Default::default(), confirmed: None }
    }

    pub fn pinged(&self, asked: Vec<MinionId>, answered: HashSet<MinionId>) -> LastPing {
        LastPing { started: self.now.listened, asked: asked.into_iter().collect(), answered }
    }

    /// As the daemon takes in an inventory's report.
    pub fn report(&mut self, machines: impl IntoIterator<Item = serde_json::Value>) {
        let report = serde_json::json!({ "scope": "lab", "machines": Vec::from_iter(machines) });
        let (name, listing) = ("lab".parse().unwrap(), Listing::read(&report.to_string()).map(Arc::new));
        let received =
            self.guardian().transact(|tx| inventory::receive(tx, &name, Default::default(), listing));
        let report = received.unwrap().unwrap();
        for ids in report.concerned(self.cx()).chunks(BATCH) {
            self.guardian().transact(|tx| ids.iter().try_for_each(|id| report.apply(tx, id))).unwrap();
        }
        self.guardian().transact(|tx| report.conclude(tx)).unwrap();
    }

    pub fn tidy(&mut self) {
        let mut state = String::new();
        while self.guardian().tidy(&mut state, BATCH).unwrap() == Next::Turn {}
    }

    pub fn problems(&mut self) -> Vec<Problem> {
        views::status::overview(self.cx(), views::status::Depth::Full).unwrap().problems
    }

    /// The ids whose accepted key `status` has in doubt.
    pub fn troubled(&mut self) -> HashSet<MinionId> {
        let codes = ["keys-vanished", "overwritten", "masters-disagree"];
        let problems = self.problems().into_iter().filter(|problem| codes.contains(&problem.code.as_str()));
        problems.flat_map(|problem| problem.ids).collect()
    }

    /// Deletes every accepted key.
    pub fn wipe(&mut self, noticed: bool) {
        for id in self.store.accepted_ids().unwrap() {
            fs::remove_file(self.store.path(Folder::Accepted, &id)).unwrap();
            if noticed {
                self.hint(&id, Hint { deleted: true, ..Hint::default() });
            }
        }
    }

    pub fn token(&mut self, scope: Scope) -> Secret {
        let contact = Contact { servers: vec!["salt".parse().unwrap()], pins: vec![KeyId::of(b"pin")] };
        let request = TokenOrder { scope, pool: "web".parse().ok(), ttl: None };
        let token = self
            .guardian()
            .transact(|tx| tokens::store(tx, request, None))
            .unwrap()
            .reveal(contact, &Default::default(), None)
            .token;
        token.expose().parse::<Token>().unwrap().secret.unwrap()
    }

    pub fn pool_token(&mut self) -> Secret {
        self.token(Scope::Pool { glob: "*".parse().unwrap(), uses: None })
    }

    /// `None` while the id's files are settling.
    pub fn ask(&mut self, ask: &Request) -> Option<Outcome> {
        let answer: Result<_> = self.guardian().enrol(ask);
        answer
            .map(|answer| answer.outcome)
            .inspect_err(|failure| assert_eq!(failure.code, UNSETTLED, "{failure}"))
            .ok()
    }

    pub fn enrol(&mut self, id: &MinionId, key: &KeyText, secret: Option<&Secret>) -> Outcome {
        self.ask(&Self::asking(id, key, secret)).unwrap()
    }

    pub fn asking(id: &MinionId, key: &KeyText, secret: Option<&Secret>) -> Request {
        let (id, key, secret) = (id.clone(), PlainKey::of(key).unwrap(), secret.cloned());
        Request {
            id,
            key,
            secret,
            proof: None,
            tpm: None,
            endorsed_by: None,
            run: Some(1),
            is_repeat: false,
            autorejected: None,
            source: None,
            address: None,
        }
    }

    /// Says whether the key is enrolled.
    pub fn heartbeat(&mut self, id: &MinionId, key: &KeyText) -> bool {
        self.heartbeat_in(1, id, key)
    }

    pub fn heartbeat_in(&mut self, run: u64, id: &MinionId, key: &KeyText) -> bool {
        let beat = Heartbeat { id: id.clone(), run: Some(run), key_on_disk: Some(key.id()) };
        let (beat, cx) = (
            FullHeartbeat {
                beat,
                minion_runs: None,
                rotation: None,
                rotation_fault: None,
                restart_fault: None,
            },
            self.cx(),
        );
        cx.roster.heartbeat(key.id(), None, &beat, cx.settings.heartbeat.0, cx.now).is_some()
    }

    pub fn file(&self, folder: Folder, id: &MinionId) -> Option<KeyId> {
        self.store.read_one(folder, id).unwrap().flatten().map(|key| key.id())
    }

    /// Writes or removes a file as someone else would, and tells the guardian as its watcher would.
    pub fn put(&mut self, folder: Folder, id: &MinionId, key: Option<&KeyText>) {
        match key {
            Some(key) => fs::write(self.store.path(folder, id), key.as_str()).unwrap(),
            None => drop(fs::remove_file(self.store.path(folder, id))),
        }
        self.hint(id, Hint::default());
    }

    pub fn hint(&mut self, id: &MinionId, hint: Hint) {
        self.hints().add(id.clone(), hint);
    }

    pub fn is_archived(&self, id: &MinionId, key: KeyId) -> bool {
        let registry = self.guardian.as_ref().unwrap().context();
        registry.incarnation(id, key).unwrap().is_some() || registry.kept_key(id, key).unwrap().is_some()
    }
}
