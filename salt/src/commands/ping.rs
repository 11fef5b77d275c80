//! Pinging minions, and making sure that the ping went out before anyone's silence counts.
//!
//! A master announces a job, and tells `salt` its id, before another of its processes sends it. So neither shows
//! that it was sent. What does is a minion's answer to it, or its arrival at a subscriber to the publish port.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use saltward_base::{Failure, Result};
use saltward_proto::MinionId;
use tokio::time::{Instant, sleep, sleep_until};

use super::targets::{self, Target};
use super::{Commands, cannot_ask};
use crate::bus::{Event, Subscriber};
use crate::ports::{self, Publications};

/// How long after it has taken a job a busy master may send it.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// What the caller of a ping makes of a minion that does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// It may cost a key. So the ping fails unless the master is known to have sent it.
    Counts,
    Ignored,
}

impl Commands<'_> {
    /// Pings `ids`, and returns those that answered within `wait` of the last publication.
    pub async fn ping(
        &self,
        ids: &[MinionId],
        wait: Duration,
        silence: Silence,
    ) -> Result<HashSet<MinionId>> {
        let mut watch = Watch::begin(self, ids, silence).await?;
        let mut rest = Duration::ZERO;
        for mut target in self.targets(ids).await? {
            watch.during(sleep(rest)).await?;
            if silence == Silence::Counts && ports::filters_publications(self.master) {
                target = target.into_broadcast();
            }
            let began = Instant::now();
            watch.published_bytes = 0;
            let job = watch.during(self.publish(&target)).await??;
            rest = self.rest * began.elapsed();
            if silence == Silence::Counts {
                watch.until_sent(&job, &target).await?;
            }
        }
        watch.until(wait, |watch| watch.unanswered.is_empty()).await?;
        Ok(ids.iter().filter(|id| !watch.unanswered.contains(id.as_str())).cloned().collect())
    }

    /// Pings every minion, those below syndics too, and waits for no answer.
    pub async fn ping_all(&self) -> Result<()> {
        self.run("salt", &["--async", "*", "test.ping"]).await.map(drop)
    }

    /// Pings `ids` for a caller that reads the answers from the bus, with pauses to spare the master.
    pub async fn ping_without_waiting(&self, ids: &[MinionId]) -> Result<()> {
        for target in self.targets(ids).await? {
            let began = Instant::now();
            self.publish(&target).await?;
            sleep(self.rest * began.elapsed()).await;
        }
        Ok(())
    }

    async fn targets(&self, ids: &[MinionId]) -> Result<Vec<Target>> {
        let avoid_lists = targets::are_many(ids.len(), self.keys) && self.release().await?.series < 3008;
        Ok(targets::targets(ids, avoid_lists))
    }

    /// Returns the job's id.
    async fn publish(&self, target: &Target) -> Result<String> {
        let output = self.run("salt", &["--async", target.flag(), target.text(), "test.ping"]).await?;
        // With no id matched, Salt exits 0 and names the job 0.
        let is_job_id = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.len() >= 20;
        let job = output.split_whitespace().rev().find(is_job_id);
        job.map(str::to_owned)
            .ok_or_else(|| cannot_ask("it did not publish the ping: no accepted minion matched"))
    }
}

/// What the master's bus and its publish port have shown since a ping began.
struct Watch<'a> {
    bus: Subscriber,
    /// Or why nothing can be seen there. Then only answers show that a job was sent.
    publications: io::Result<Publications>,
    /// Since the latest job began.
    published_bytes: u64,
    unanswered: HashSet<&'a str>,
    announced_jobs: HashSet<String>,
    answered_jobs: HashSet<String>,
}

impl<'a> Watch<'a> {
    async fn begin(commands: &Commands<'_>, ids: &'a [MinionId], silence: Silence) -> Result<Self> {
        let publications = match silence {
            Silence::Counts => ports::subscribe(commands.master).await,
            Silence::Ignored => Ok(stream::pending().boxed()),
        };
        Ok(Self {
            bus: Subscriber::connect(&commands.master.event_source).await.map_err(bus_is_lost)?,
            publications,
            published_bytes: 0,
            unanswered: ids.iter().map(MinionId::as_str).collect(),
            announced_jobs: HashSet::new(),
            answered_jobs: HashSet::new(),
        })
    }

    async fn until_sent(&mut self, job: &str, target: &Target) -> Result<()> {
        // A job holds its target, so it is longer than that.
        let was_sent = |watch: &Self| {
            watch.answered_jobs.contains(job) || watch.published_bytes > target.text().len() as u64
        };
        let is_settled = |watch: &Self| {
            watch.unanswered.is_empty() || (watch.announced_jobs.contains(job) && was_sent(watch))
        };
        self.until(SEND_TIMEOUT, is_settled).await?;
        if is_settled(self) {
            return Ok(());
        }
        Err(match &self.publications {
            _ if !self.announced_jobs.contains(job) => {
                cannot_ask("it never announced the ping on its event bus")
            }
            Ok(_) => not_sent("nothing came out of its publish port"),
            Err(error) => not_sent(error),
        })
    }

    /// Watches until `is_done`, or for `wait`.
    async fn until(&mut self, wait: Duration, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + wait;
        while !is_done(self) {
            tokio::select! {
                // What has arrived is read first: a stalled reader must not count answers as silence.
                biased;
                news = self.take_news(), if Instant::now() < deadline + wait => news?,
                () = sleep_until(deadline) => break,
            }
        }
        Ok(())
    }

    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return Ok(result),
                news = self.take_news() => news?,
            }
        }
    }

    /// It can be cancelled without losing any.
    async fn take_news(&mut self) -> Result<()> {
        let published = async {
            match &mut self.publications {
                Ok(publications) => publications.next().await.unwrap_or(Err(ErrorKind::UnexpectedEof.into())),
                Err(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            event = self.bus.next() => self.note(&event.map_err(bus_is_lost)?),
            published = published => match published {
                Ok(bytes) => self.published_bytes += bytes,
                Err(error) => self.publications = Err(error),
            },
        }
        Ok(())
    }

    /// The return of any job that was published meanwhile will do as an answer. `salt-call` sends returns too, of jobs
    /// that nobody published, and those do not show that a minion listens.
    fn note(&mut self, event: &Event) {
        let Some((job, what)) = event.tag.strip_prefix("salt/job/").and_then(|rest| rest.split_once('/'))
        else {
            return;
        };
        if what == "new" {
            self.announced_jobs.insert(job.to_owned());
        } else if let Some(id) = event.field("id")
            && what.starts_with("ret/")
            && self.announced_jobs.contains(job)
        {
            self.unanswered.remove(id);
            self.answered_jobs.insert(job.to_owned());
        }
    }
}

fn bus_is_lost(error: io::Error) -> Failure {
    cannot_ask(format_args!("its event bus cannot be read: {error}"))
}

fn not_sent(cause: impl std::fmt::Display) -> Failure {
    cannot_ask(format_args!("it took the ping, but is not known to have sent it: {cause}")).next(
        "Nobody's silence counts until it does. Check that minions answer salt, or restart salt-master.",
    )
}
