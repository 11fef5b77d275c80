//! `saltward serve`: the sockets, timers and Salt connections around the guardian.

pub mod credentials;
pub mod net;
pub mod operations;
mod options;
pub mod parts;
pub mod proofs;
mod routes;
pub mod server;
mod tasks;

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use net::budget::Budget;
use net::listener::{self, Port};
use net::tickets::Tickets;
pub use options::Options;
use parts::clock::Clock;
use parts::master::FILE_PATIENCE;
use parts::web_certificate::WebCertificate;
use routes::{agents, downloads, health, heartbeats, metrics, operators};
use saltward_base::{Errands, Failure, IoContext, Kind, Result, cli, durable};
use saltward_proto::{DEFAULT_PORT, tls};
use saltward_salt::{Commands, MasterConfig, RunningMaster};
use sd_notify::NotifyState;
use server::Server;
use tasks::file_watcher::FileWatcher;
pub use tasks::master_starts::ask_once as ask_master_once;
use tasks::pinger::Verifier;
use tasks::{aes_rotation, announcer, bus, caches, consul_sweep, duties, master_starts, peers, survey};
use tokio::signal::unix::SignalKind;
use tokio::task::JoinSet;

use crate::guardian::Guardian;
use crate::registry::Mark;
use crate::settings::Settings;
use crate::state_dir::{IdentityFile, REGISTRY, Socket, StateDir, last_master};

/// `page` makes the routes of the page.
pub async fn serve(
    options: Options,
    state_dir: &Path,
    salt_dir: &Path,
    config: Option<&Path>,
    page: fn(&Arc<Server>) -> Router,
) -> Result<()> {
    options.log.start();
    let (stop, mut reload) = (cli::stop_requested()?, cli::signal(SignalKind::hangup())?);
    let settings = Arc::new(Settings::load(config)?);
    // Now, since an upgrade may take this program's file away.
    let program = std::env::current_exe().or_cannot("find", Path::new("saltward"))?;
    // A master that does not answer is asked again below, and reported then.
    let answers = master_starts::ask_once(salt_dir, state_dir).await?.answers;
    let remember = || {
        if answers.has_answered() && state_dir.is_dir() {
            last_master::save(state_dir, &answers).unwrap_or_else(cli::warn);
        }
    };
    let usable = async {
        let salt = MasterConfig::load_as_running(salt_dir, &answers)?;
        check(&salt, &answers, &settings, options.dry_run).await.map(|()| Arc::new(salt))
    };
    // systemd starts a server that fails again and again, and the master must not be asked each time.
    let salt = usable.await.inspect_err(|_| remember())?;

    let folder = StateDir::lock(state_dir).await?;
    remember();
    let listen = options.listen.or(settings.listen).unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into());
    let (agents, metrics) = (Port::bind(listen)?, settings.metrics_listen.map(Port::bind).transpose()?);
    let (web, certificate) =
        (settings.web_listen.map(Port::bind).transpose()?, Arc::new(WebCertificate::default()));
    certificate.renew(settings.web_certificate()?);
    let (listen, web_listen) = (agents.address, web.as_ref().map(|web| web.address));
    let addresses = options.addresses(&settings, listen)?;

    let (watcher, trust_list, server) = tokio::task::block_in_place(|| {
        let (registry, host) = (folder.registry(settings.database.as_ref())?, options::host_name());
        let identity = IdentityFile::load_or_make(&folder.identity_file(&settings), &registry)?;
        let clock = Clock::resume_from(registry.mark(Mark::ListenTime)?.unwrap_or_default());
        // First, so that what changes while the guardian reads the store is found afterwards.
        let watcher = FileWatcher::of(&salt)?;
        let guardian = Guardian::start(registry, salt, settings, &host, options.dry_run, clock.now())?;
        let trust_list = guardian.trust_list().clone();
        let server = Server::new(guardian, state_dir.join(REGISTRY), clock, identity, addresses, web_listen);
        Ok::<_, Failure>((watcher, trust_list, Arc::new(server)))
    })?;
    server.master.set_answers(answers.into());
    let following = master_starts::follow(server.clone(), state_dir.to_owned()).await;
    peers::refresh(server.clone()).await?;
    let watcher = watcher.start(server.hints.clone());
    let (agents, metrics) = (agents.open()?, metrics.map(Port::open).transpose()?);
    if server.settings().datagrams {
        heartbeats::take_datagrams(&server, listen);
    }
    let keyring = &server.identity.keyring;
    let tickets = Arc::new(Tickets::take_over(state_dir, &keyring.pins()));
    let socket = Socket::in_folder(state_dir);
    let operators = listener::bind_socket(&socket.path)?;

    let (mut tasks, budget, health) =
        (JoinSet::new(), Budget::of_this_process(web.is_some()), health::route(&server));
    let ((verifier, verifying), consul_tokens) = (Verifier::new(server.clone()), Arc::default());
    let router: Router = agents::routes(&server, trust_list, budget, verifier, Arc::clone(&consul_tokens))
        .route("/v1/health", health.clone())
        .route("/v1/agent/{architecture}", downloads::route(&server))
        .merge(operators::on_port(&server));
    let (tls, shared) = (tls::server_config(keyring.clone(), tickets.clone())?, server.clone());
    tasks.spawn(async move {
        let (heartbeat, wind) = (|| shared.settings().heartbeat.0, || shared.writer.clock.wind());
        listener::serve_agents(agents, tls, router, budget, heartbeat, wind).await;
    });
    tasks.spawn(listener::serve_operators(operators, operators::on_socket(&server, state_dir)));
    if let Some(metrics) = metrics {
        tasks.spawn(listener::serve_metrics(metrics, metrics::routes(&server).route("/health", health)));
    }
    if let Some(web) = web {
        tasks.spawn(listener::serve_page(web.open()?, certificate.tls()?, page(&server)));
    }
    // A thread of its own, since all that it does is look at folders.
    let roster = server.roster.clone();
    std::thread::spawn(move || watcher.keep_up(&roster));
    tasks.spawn(verifying);
    spawn_tasks(&mut tasks, &server);
    duties::spawn(&mut tasks, &server, consul_tokens);

    let pin = keyring.pins().first().map(ToString::to_string);
    let advertised: Vec<_> = server.addresses().iter().map(ToString::to_string).collect();
    tracing::info!(%listen, advertise = advertised.join(","), pin, page = server.web_origin(), dry_run = options.dry_run, "listening");
    sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&format!("Listening on {listen}"))]).ok();

    let reloading = async {
        let file = Errands::new("the folder of saltward's settings", FILE_PATIENCE);
        while reload.recv().await.is_some() {
            let path = config.map(Path::to_owned);
            let load = move || Settings::load(path.as_deref()).and_then(|it| Ok((it.web_certificate()?, it)));
            let reload = async {
                let (renewed, settings) = file.run(load).await?;
                certificate.renew(renewed);
                reconfigure(&server, settings, &options, listen).await
            };
            match reload.await {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(failure) => tracing::error!(code = failure.code, "keeping the old settings: {failure}"),
            }
        }
    };
    let result = tokio::select! {
        () = stop => Ok(Next::Exit),
        () = following => Ok(Next::StartAgain),
        _ = tasks.join_next() => Err(Kind::Failed.because("internal", "one of the server's tasks has died")),
        () = reloading => Ok(Next::Exit),
    };
    if !matches!(result, Ok(Next::StartAgain)) {
        tracing::info!("stopping");
        sd_notify::notify(&[NotifyState::Stopping]).ok();
    }
    server.takes_datagrams.store(false, Ordering::Relaxed);
    tasks.shutdown().await;
    durable::remove(&socket.path).ok();
    if let Err(failure) = tickets.hand_over(state_dir, keyring.pins()) {
        tracing::warn!("agents cannot resume their sessions after this stop: {failure}");
    }
    let saved = server.writer.turn(Guardian::save_for_a_stop).await;
    match result? {
        Next::Exit => saved,
        Next::StartAgain => saved.and_then(|()| start_again(&program)),
    }
}

enum Next {
    Exit,
    /// With what the master has said, on which every part of the server is built.
    StartAgain,
}

/// Replaces this process with the same command. It returns only if that fails.
fn start_again(program: &Path) -> Result<()> {
    Err(Command::new(program).args(std::env::args_os().skip(1)).exec()).or_cannot("run", program)
}

fn spawn_tasks(tasks: &mut JoinSet<()>, server: &Arc<Server>) {
    if !server.dry_run {
        tasks.spawn(caches::clear_when_owed(server.clone()));
    }
    tasks.spawn(survey::keep_up(server.clone()));
    tasks.spawn(bus::listen(server.clone()));
    tasks.spawn(announcer::announce(server.clone()));
    tasks.spawn(aes_rotation::rotate_when_due(server.clone()));
    tasks.spawn(consul_sweep::sweep_when_due(server.clone()));
    if let Some(database) = server.settings().database.clone() {
        tasks.spawn(peers::follow(server.clone(), database));
    }
}

/// Refuses a set-up that cannot work, before anything is touched.
async fn check(
    salt: &MasterConfig,
    answers: &RunningMaster,
    settings: &Settings,
    dry_run: bool,
) -> Result<()> {
    for failure in &salt.skipped {
        tracing::warn!("Salt skips a file, and so does saltward: {failure}");
    }
    // Salt 3006 ignores `cluster_id`, and so keeps its keys in another folder than the config seems to say.
    let commands = Commands::new(salt, answers, settings.salt_bin_dir.as_deref());
    if salt.cluster_id.is_some() && commands.release().await.is_ok_and(|release| release.series < 3007) {
        let cause = "the master's config has cluster_id, which Salt ignores before 3007";
        return Err(Kind::Config.because("bad-salt-config", cause).next("Take it out."));
    }
    master_starts::check_folders(salt, dry_run)?;
    if dry_run && settings.database.is_some() {
        let cause = "a dry run cannot use a shared registry, since the other servers would act on it";
        return Err(Kind::Config.because("bad-config", cause).next("Leave out database for the dry run."));
    }
    Ok(())
}

async fn reconfigure(
    server: &Arc<Server>,
    new: Settings,
    options: &Options,
    listen: SocketAddr,
) -> Result<()> {
    let old = server.settings();
    if (old.listen, old.datagrams, old.metrics_listen, old.web_listen, &old.identity_file, &old.database)
        != (new.listen, new.datagrams, new.metrics_listen, new.web_listen, &new.identity_file, &new.database)
    {
        tracing::warn!(
            "listen, datagrams, metrics-listen, web-listen, identity-file and database change only at a restart"
        );
    }
    // Whether the page speaks TLS is settled when its port is opened.
    let web_cert_file = old.web_cert_file.clone().map(|old| new.web_cert_file.clone().unwrap_or(old));
    let settings = Arc::new(Settings { database: old.database.clone(), web_cert_file, ..new });
    server.set_settings(settings.clone(), options.addresses(&settings, listen)?);
    peers::refresh(server.clone()).await.ok();
    let publishers = server.writer.turn(|guardian| guardian.reconfigure(settings)).await?;
    server.writer.in_batches(publishers, Guardian::touch).await
}
