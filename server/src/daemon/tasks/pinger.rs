//! Asking minions, through every Salt master, whether they are there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::{MinionId, random_name};
use saltward_salt::Silence;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::cluster::ping as relay;
use crate::commands::silence::LastPing;
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::model::{Master, MasterState, PingRequest};

/// How long a sign-in check waits for an answer. The agent asks again for as long as it likes.
const VERIFY_PATIENCE: Duration = Duration::from_secs(3);

/// How much longer than this master another may take, and how often its answer is looked for.
const RELAY_PATIENCE: Duration = Duration::from_secs(300);
const RELAY_POLL: Duration = Duration::from_millis(100);

/// How many minions are pinged before anything is done about them. The master must get through them, twice,
/// within the time that another server waits.
pub const MOST_AT_ONCE: usize = 5000;

/// Someone waits for these pings, so they have the master for up to half of the time.
const REST: u32 = 1;

/// For how long sign-in checks can follow each other without a rest, which any agent could otherwise keep up.
const VERIFY_BURST: Duration = Duration::from_secs(60);

/// How many agents can wait for a sign-in check at once.
const MOST_VERIFICATIONS: usize = 4096;

type Verification = (MinionId, oneshot::Sender<Result<()>>);

/// The ping whose silence can cost a key. It fails unless every master was well up throughout.
pub async fn last_ping(server: &Arc<Server>, asked: Vec<MinionId>) -> Result<LastPing> {
    let started = server.writer.now().listened;
    check_master_is_up(server)?;
    let answered = ping_everywhere(server, asked.clone(), true).await?;
    Ok(LastPing { started, asked: asked.into_iter().collect(), answered })
}

/// The same ping for a routine check of those who are `due`. Where there is nothing to ask, it rests instead.
pub async fn routine_ping(server: &Arc<Server>, due: Vec<MinionId>) -> Result<Option<LastPing>> {
    if due.is_empty() || server.master_state() != MasterState::Up {
        sleep(server.roster.rest()).await;
        return Ok(None);
    }
    let pings = server.master.pings();
    match last_ping(server, due).await {
        Ok(ping) => Ok(Some(ping)),
        // Another master is away, or keys have vanished, and `status` says that already.
        Err(_) if server.master.pings() == pings => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// A failover minion answers only the master that it is connected to.
async fn ping_everywhere(
    server: &Arc<Server>,
    minions: Vec<MinionId>,
    is_last: bool,
) -> Result<HashSet<MinionId>> {
    let request = Arc::new(PingRequest { id: random_name::<8>(), minions, is_last });
    let question = request.clone();
    let others = match server.writer.transact(move |tx| relay::ask_others(tx, &question)).await {
        Err(_) if !is_last => Vec::new(),
        others => others?,
    };
    let mut outcomes = vec![ping_here(server, &request).await];
    if !others.is_empty() {
        let all_answered = outcomes.iter().flatten().any(|answered| answered.len() == request.minions.len());
        for master in others.into_iter().filter(|_| !all_answered) {
            outcomes.push(relayed(server, &request.id, master).await);
        }
        let id = request.id.clone();
        server.writer.transact(move |tx| relay::forget(tx, &id)).await.ok();
    }
    let answered: HashSet<_> = outcomes.iter().flatten().flatten().cloned().collect();
    let failure = outcomes.into_iter().find_map(Result::err);
    failure.filter(|_| is_last || answered.is_empty()).map_or(Ok(answered), Err)
}

async fn relayed(server: &Arc<Server>, ping: &str, master: Master) -> Result<Vec<MinionId>> {
    let deadline = Instant::now() + RELAY_PATIENCE;
    while Instant::now() < deadline {
        let (ping, master) = (ping.to_owned(), master.clone());
        match server.writer.look(move |cx| relay::outcome(cx, &ping, &master)).await? {
            Some(outcome) => return outcome,
            None => sleep(RELAY_POLL).await,
        }
    }
    Err(Kind::Unreachable
        .because("master-down", format_args!("the master {} did not finish its ping", master.name))
        .next("Read its server's log."))
}

/// Sends the pings that other servers have asked for.
pub async fn answer_others(server: Arc<Server>) -> Result<()> {
    let requests = server.writer.look(|cx| cx.open_pings()).await?;
    let answer = async |request: PingRequest| {
        let outcome = ping_here(&server, &request).await;
        // So that the asker has heard of every heartbeat and syndic that this server has.
        server.writer.turn(Guardian::protect_syndics).await?;
        server.writer.turn(Guardian::save_liveness).await?;
        server.writer.transact(move |tx| tx.answer_ping(&request.id, &outcome)).await
    };
    futures_util::future::join_all(requests.into_iter().map(answer)).await.into_iter().collect()
}

async fn ping_here(server: &Arc<Server>, request: &PingRequest) -> Result<Vec<MinionId>> {
    if !request.is_last {
        return ping(server, &request.minions, VERIFY_PATIENCE, Silence::Ignored).await.map(Vec::from_iter);
    }
    let (connection, ids) = (server.master.connection(), request.minions.clone());
    check_master_is_up(server)?;
    server.writer.clone().finish_owed_work().await?;
    let mut remaining = server.writer.look(|cx| relay::pingable(cx, ids)).await?;
    search_for_syndics(server).await?;
    let mut answered = Vec::new();
    // Twice, since a minion that is just reconnecting never gets what was published meanwhile.
    for _ in 0..2 {
        let round = ping(server, &remaining, server.settings().ping_timeout.0 / 2, Silence::Counts).await?;
        remaining.retain(|id| !round.contains(id));
        answered.extend(round);
    }
    if server.master.connection() == connection {
        Ok(answered)
    } else {
        cannot("the Salt master restarted during the ping")
    }
}

/// A syndic that connected before this server listened shows itself only by passing on a return from below.
async fn search_for_syndics(server: &Server) -> Result<()> {
    let search = async {
        server.pings(REST).ping_all().await?;
        sleep(server.settings().ping_timeout.0).await;
        Ok(())
    };
    server.master.search_for_syndics(search).await
}

fn check_master_is_up(server: &Server) -> Result<()> {
    match server.master_state() {
        // With a new key, it has locked out every minion that has no agent.
        MasterState::Up if server.master.key().is_none() => {
            cannot("the Salt master has not shown which key it uses, so its minions may be unable to sign in")
        }
        MasterState::Up => Ok(()),
        MasterState::Starting => {
            cannot("the Salt master has only just started, so its minions may not have found it")
        }
        MasterState::Down => cannot("the Salt master cannot be asked: its event bus is not there"),
    }
}

fn cannot<T>(cause: &str) -> Result<T> {
    Err(Kind::Unreachable.because("master-down", cause).next("Nothing is retired until salt-master is up."))
}

async fn ping(
    server: &Server,
    ids: &[MinionId],
    patience: Duration,
    silence: Silence,
) -> Result<HashSet<MinionId>> {
    if ids.is_empty() {
        return Ok(HashSet::new());
    }
    let answered = server.pings(REST).ping(ids, patience, silence).await?;
    answered.iter().for_each(|id| server.roster.note_seen(id, true, server.writer.now()));
    Ok(answered)
}

/// Checks that minions have signed in.
pub struct Verifier(mpsc::Sender<Verification>);

impl Verifier {
    /// Also returns the task that does the checks.
    pub fn new(server: Arc<Server>) -> (Self, impl Future<Output = ()>) {
        let (sender, queue) = mpsc::channel(MOST_VERIFICATIONS);
        (Self(sender), verify_sign_ins(server, queue))
    }

    /// Succeeds if `id` answers a ping, which only a minion that has signed in can do.
    pub async fn verify(&self, id: MinionId) -> Result<()> {
        let busy =
            || Kind::Unreachable.because("busy", "too many sign-ins are being checked").next("Try again.");
        let (reply, result) = oneshot::channel();
        self.0.try_send((id, reply)).map_err(|_| busy())?;
        result.await.map_err(|_| busy())?
    }
}

/// Each ping costs seconds of Python, so all who are waiting share one.
async fn verify_sign_ins(server: Arc<Server>, mut queue: mpsc::Receiver<Verification>) {
    let (mut waiting, mut rested_at) = (Vec::new(), Instant::now());
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let began = Instant::now();
        let ids: Vec<_> = waiting.iter().map(|(id, _)| id.clone()).collect();
        let answered = ping_everywhere(&server, ids, false).await;
        for (id, reply) in waiting.drain(..) {
            let result = match &answered {
                Ok(answered) if answered.contains(&id) => Ok(()),
                Ok(_) => Err(not_signed_in(&id)),
                Err(failure) => Err(failure.clone()),
            };
            reply.send(result).ok();
        }
        // When the master will have had as much rest as these checks have taken of its time.
        rested_at = rested_at.max(began) + (1 + REST) * began.elapsed();
        sleep(rested_at.saturating_duration_since(Instant::now() + VERIFY_BURST)).await;
    }
}

fn not_signed_in(id: &MinionId) -> Failure {
    let cause = format!("the master accepts the key of {id}, but the minion does not answer its ping");
    let next = "Check that salt-minion is running and can reach the master, and read its log.";
    Kind::Failed.because("not-signed-in", cause).next(next)
}
