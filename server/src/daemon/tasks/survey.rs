//! Reading what Salt's cache says of each accepted machine. Only what is news goes to the writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyStore, MasterConfig, Traces, last_job_returns};
use tokio::time::{Instant, sleep, timeout};

use crate::commands::machines::Surveyed;
use crate::daemon::server::Server;
use crate::guardian::{Guardian, SETTLE_PATIENCE};
use crate::policy::history::{self, Reading};
use crate::roster::Member;

/// How often the ids that Salt's bus has named are read.
const TICK: Duration = Duration::from_millis(250);

/// All are read again after this many times as long as that takes, but within these bounds.
const REST: u32 = 200;
const PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(600)];

/// How many ids share one errand, and so how much news is held at once.
const MOST_AT_ONCE: usize = 1000;

type JobReturns = Arc<HashMap<MinionId, Timestamp>>;

pub async fn keep_up(server: Arc<Server>) {
    let (mut is_whole, mut due) = (false, Instant::now());
    loop {
        let began = Instant::now();
        if began >= due {
            // The job cache is large, and whatever goes into it later is heard on the bus.
            let result = if is_whole {
                read_all(&server, JobReturns::default()).await
            } else {
                read_history(&server).await
            };
            let rest = if is_whole { REST * began.elapsed() } else { Duration::ZERO };
            is_whole |= server.troubles.report("cannot-read-cache", result).is_some();
            server.master.surveyed.send_replace(true);
            due = Instant::now() + rest.clamp(PAUSES[0], PAUSES[1]);
        }
        // What fails here is read with all the others.
        read(&server, &Vec::from_iter(server.hints.take_caches()), JobReturns::default()).await.ok();
        sleep(TICK).await;
    }
}

/// Gives a server that has just started a few seconds to learn its machines.
pub async fn await_first(server: &Server) {
    timeout(SETTLE_PATIENCE, server.master.surveyed.subscribe().wait_for(|&is_done| is_done)).await.ok();
}

/// Everything, for a decision that rests on it.
pub async fn read_history(server: &Arc<Server>) -> Result<()> {
    let returns = match server.master.config.cache.lacks_history {
        Some(_) => HashMap::new(),
        None => server.master.in_job_cache(last_job_returns).await?,
    };
    read_all(server, returns.into()).await
}

/// For a command that can do with what was read before.
pub async fn try_to_read(server: &Arc<Server>, id: &MinionId) {
    timeout(Duration::from_secs(1), read(server, std::slice::from_ref(id), JobReturns::default())).await.ok();
}

async fn read_all(server: &Arc<Server>, returns: JobReturns) -> Result<()> {
    // Two at once would both read every file.
    let _only_reader = server.master.surveying.lock().await;
    read(server, &server.roster.ids(), returns).await
}

async fn read(server: &Arc<Server>, ids: &[MinionId], returns: JobReturns) -> Result<()> {
    for ids in ids.chunks(MOST_AT_ONCE) {
        let members: Vec<_> =
            ids.iter().filter_map(|id| Some((id.clone(), server.roster.get(id)?))).collect();
        let (returns, now) = (returns.clone(), server.writer.now());
        let read = move |salt: &MasterConfig, store: &KeyStore| {
            let survey = |(id, member): (MinionId, Member)| {
                let reading = reading_of(salt, store, &id, &member, returns.get(&id).copied());
                history::updated(&member.machine, &member.record.life, reading.clone(), now)?;
                Some(Surveyed { id, incarnation: member.incarnation, reading })
            };
            members.into_iter().filter_map(survey).collect::<Vec<_>>()
        };
        let news = server.master.in_minion_cache(read).await?;
        server.writer.in_batches(news, Guardian::record_readings).await?;
    }
    Ok(())
}

fn reading_of(
    salt: &MasterConfig,
    store: &KeyStore,
    id: &MinionId,
    member: &Member,
    last_return: Option<Timestamp>,
) -> Reading {
    let key_written = member.machine.was_found.then(|| store.written(Folder::Accepted, id)).flatten();
    if salt.cache.lacks_history.is_some() {
        return Reading { key_written, ..Reading::default() };
    }
    let traces = Traces::of(salt, id);
    let written = traces.grains_written().filter(|&time| history::are_new_grains(&member.machine, time));
    Reading {
        key_written,
        trace: traces.latest().max(last_return),
        grains: written.map(|time| (time, traces.read_grains())),
    }
}
