//! `saltward serve`: the sockets, timers and Salt connections around the guardian.

mod agent_api;
mod backoff;
mod budget;
mod bus;
mod caches;
mod consul_sweep;
mod consul_tokens;
mod downloads;
mod duties;
mod http;
mod jobs;
mod limiter;
mod listener;
mod metrics;
mod operator_api;
mod outbox;
mod peers;
mod pinger;
mod rotation;
mod routine;
mod server;
mod tickets;
mod turnstile;
mod watcher;
mod writer;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use listener::Port;
use saltward_base::{Failure, Kind, Result, cli, durable};
use saltward_proto::{Address, DEFAULT_PORT, tls};
use saltward_salt::{Commands, MasterConfig};
use sd_notify::NotifyState;
use server::Server;
use tickets::Tickets;
use tokio::signal::unix::SignalKind;
use tokio::task::JoinSet;

use crate::guardian::Guardian;
use crate::identity::IdentityFile;
use crate::registry::Mark;
use crate::settings::Settings;
use crate::state_dir::{Socket, StateDir};
use crate::time::Clock;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where to listen for agents [default: 0.0.0.0:4507]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The address that agents are given; can be repeated [default: the listen address, or the host name]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Vec<Address>,
    /// Watch and report, and write nothing of Salt's
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    log: cli::LogOptions,
}

pub async fn serve(
    options: Options,
    state_dir: &Path,
    salt_config_dir: &Path,
    config: Option<PathBuf>,
) -> Result<()> {
    options.log.start();
    let (stop, mut reload) = (cli::stop_requested()?, cli::signal(SignalKind::hangup())?);
    let settings = Arc::new(Settings::load(config.as_deref())?);
    let salt = Arc::new(MasterConfig::load(salt_config_dir)?);
    salt.skipped
        .iter()
        .for_each(|failure| tracing::warn!("Salt skips a file, and so does saltward: {failure}"));
    check_has_clusters(&salt, &settings).await?;
    if options.dry_run { salt.check_key_dir() } else { salt.check_usable() }?;

    if options.dry_run && settings.database.is_some() {
        return Err(Kind::Config
            .because(
                "bad-config",
                "a dry run cannot use a shared registry, since the other servers would act on it",
            )
            .next("Leave out database for the dry run."));
    }

    let folder = StateDir::lock(state_dir).await?;
    let listen = options.listen.or(settings.listen).unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into());
    let (agents, metrics) = (Port::bind(listen)?, settings.metrics_listen.map(Port::bind).transpose()?);
    let listen = agents.address;
    let addresses = options.addresses(&settings, listen)?;

    let (server, verifications) = tokio::task::block_in_place(|| {
        let registry = folder.registry(settings.database.as_ref())?;
        let identity = IdentityFile::load_or_make(&folder.identity_file(&settings), &registry)?;
        let clock = Clock::resume_from(registry.mark(Mark::Watch)?.unwrap_or_default());
        let guardian = Guardian::start(
            registry,
            salt.clone(),
            settings.clone(),
            &host_name(),
            options.dry_run,
            clock.now(),
        )?;
        Ok::<_, Failure>(Server::new(
            guardian,
            clock,
            salt,
            settings.clone(),
            addresses,
            identity,
            options.dry_run,
        ))
    })?;
    peers::refresh(server.clone()).await?;
    let watcher = watcher::Watcher::start(&server)?;
    let (agents, metrics) = (agents.open()?, metrics.map(Port::open).transpose()?);
    let keyring = &server.identity.keyring;
    let tickets = Arc::new(Tickets::take_over(state_dir, &keyring.pins()));
    let socket = Socket::in_folder(state_dir);
    let operators = listener::bind_socket(&socket.path)?;

    let mut tasks = JoinSet::new();
    tasks.spawn(listener::serve_agents(
        server.clone(),
        agents,
        tls::server_config(keyring.clone(), tickets.clone())?,
        agent_api::routes(&server),
    ));
    tasks.spawn(listener::serve_operators(operators, operator_api::routes(&server, state_dir)));
    if let Some(metrics) = metrics {
        tasks.spawn(listener::serve_plain(metrics, metrics::routes(&server)));
    }
    // A thread of its own, since all that it does is look at folders.
    std::thread::spawn(|| watcher.keep_up());
    if !options.dry_run {
        tasks.spawn(caches::clear_when_owed(server.clone()));
    }
    tasks.spawn(bus::listen(server.clone()));
    tasks.spawn(bus::announce(server.clone()));
    tasks.spawn(pinger::verify_sign_ins(server.clone(), verifications));
    tasks.spawn(rotation::rotate_when_due(server.clone()));
    tasks.spawn(consul_sweep::sweep_when_due(server.clone()));
    if let Some(database) = settings.database.clone() {
        tasks.spawn(peers::listen(server.clone(), database));
        tasks.spawn(peers::follow(server.clone()));
    }
    duties::spawn(&mut tasks, &server);

    let pin = keyring.pins().first().map(ToString::to_string);
    let advertised: Vec<_> = server.addresses().iter().map(ToString::to_string).collect();
    tracing::info!(%listen, advertise = advertised.join(","), pin, dry_run = options.dry_run, "listening");
    sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&format!("Listening on {listen}"))]).ok();

    let reloading = async {
        while reload.recv().await.is_some() {
            match reconfigure(&server, &options, config.as_deref(), listen).await {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(failure) => tracing::error!(code = failure.code, "keeping the old settings: {failure}"),
            }
        }
    };
    let result = tokio::select! {
        () = stop => Ok(()),
        _ = tasks.join_next() => Err(Kind::Failed.because("internal", "one of the server's tasks has died")),
        () = reloading => Ok(()),
    };
    tracing::info!("stopping");
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    tasks.shutdown().await;
    durable::remove(&socket.path).ok();
    if let Err(failure) = tickets.hand_over(state_dir, keyring.pins()) {
        tracing::warn!("agents cannot resume their sessions after this stop: {failure}");
    }
    result.and(server.guardian(Guardian::save_liveness).await)
}

/// Salt 3006 ignores `cluster_id`, and so keeps its keys in another folder than the config seems to say.
async fn check_has_clusters(salt: &MasterConfig, settings: &Settings) -> Result<()> {
    let commands = Commands::new(salt, settings.salt_bin_dir.as_deref());
    if salt.cluster_id.is_some() && commands.major_version().await.is_ok_and(|version| version < 3007) {
        return Err(Kind::Config
            .because("bad-salt-config", "the master's config has cluster_id, which Salt ignores before 3007")
            .next("Take it out."));
    }
    Ok(())
}

async fn reconfigure(
    server: &Arc<Server>,
    options: &Options,
    config: Option<&Path>,
    listen: SocketAddr,
) -> Result<()> {
    let config = config.map(Path::to_owned);
    let (old, new) =
        (server.settings(), server.folders.own.run(move || Settings::load(config.as_deref())).await?);
    if (old.listen, old.metrics_listen, &old.identity_file, &old.database)
        != (new.listen, new.metrics_listen, &new.identity_file, &new.database)
    {
        tracing::warn!("listen, metrics-listen, identity-file and database change only at a restart");
    }
    let addresses = options.addresses(&new, listen)?;
    server.reconfigure(Arc::new(Settings { database: old.database.clone(), ..new }), addresses).await
}

impl Options {
    fn addresses(&self, settings: &Settings, listen: SocketAddr) -> Result<Vec<Address>> {
        Ok(match [&self.advertise, &settings.advertise].into_iter().find(|named| !named.is_empty()) {
            Some(named) => named.clone(),
            None if !listen.ip().is_unspecified() => vec![listen.into()],
            None => {
                let unusable = |cause| {
                    Kind::Config
                        .because("bad-config", cause)
                        .next("Name this host's address with --advertise.")
                };
                vec![format!("{}:{}", host_name(), listen.port()).parse().map_err(unusable)?]
            }
        })
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "salt".into(), |name| name.to_string_lossy().into_owned())
}
