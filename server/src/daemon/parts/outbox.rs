//! Events that wait for Salt's bus.
//!
//! The `salt` command reads about a hundred events a second, and its minions' returns queue behind them.
//! So what bulk work and strangers cause is sent slowly, and everything else goes past it.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use saltward_base::lock;
use saltward_proto::MinionId;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::model::Announcement;

/// A turn that has more to announce than this was bulk work.
const MOST_PROMPT: usize = 8;

/// The gap between slow events, and how many may go at once after a quiet time.
const GAP: Duration = Duration::from_millis(20);
const BURST: u32 = 50;

/// Past so many that wait, more are dropped. The log keeps them all.
const MOST_WAITING: usize = 250_000;
const MOST_WAITING_FOR_STRANGERS: usize = 10_000;

#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Queues>,
    news: Notify,
}

#[derive(Default)]
struct Queues {
    prompt: VecDeque<Announcement>,
    slow: VecDeque<Announcement>,
    /// When the next slow one is due.
    due: Option<Instant>,
}

impl Outbox {
    /// Takes what one turn has to announce.
    pub fn post(&self, announcements: Vec<Announcement>) {
        let (queues, is_bulk) = (&mut *lock(&self.queues), announcements.len() > MOST_PROMPT);
        for announcement in announcements {
            let is_strangers = is_strangers(&announcement);
            let most = if is_strangers { MOST_WAITING_FOR_STRANGERS } else { MOST_WAITING };
            if is_bulk || is_strangers {
                queues.slow.extend((queues.slow.len() < most).then_some(announcement));
            } else if queues.prompt.len() < most {
                queues.hurry(id_of(&announcement));
                queues.prompt.push_back(announcement);
            }
            self.news.notify_one();
        }
    }

    pub async fn next(&self) -> Announcement {
        loop {
            let next = lock(&self.queues).take(Instant::now());
            match next {
                Ok(announcement) => return announcement,
                Err(Some(due)) => _ = timeout_at(due, self.news.notified()).await,
                Err(None) => self.news.notified().await,
            }
        }
    }

    /// With the master down there is no reactor to hear them.
    pub fn clear(&self) {
        *lock(&self.queues) = Queues::default();
    }
}

impl Queues {
    /// A reactor must not hear of a key's removal after it has heard of its successor.
    fn hurry(&mut self, id: Option<&MinionId>) {
        while let Some(at) = id.and_then(|id| self.slow.iter().position(|waiting| id_of(waiting) == Some(id)))
        {
            self.prompt.extend(self.slow.remove(at));
        }
    }

    /// Or else when one is due, if any waits.
    fn take(&mut self, now: Instant) -> Result<Announcement, Option<Instant>> {
        if let Some(announcement) = self.prompt.pop_front() {
            return Ok(announcement);
        }
        let due = self.due.max(now.checked_sub(BURST * GAP)).unwrap_or(now);
        if due >= now {
            return Err(self.slow.front().map(|_| due + GAP));
        }
        self.slow.pop_front().ok_or(None).inspect(|_| self.due = Some(due + GAP))
    }
}

fn id_of(announcement: &Announcement) -> Option<&MinionId> {
    match announcement {
        Announcement::KeyAccepted(id) | Announcement::KeyDeleted(id) => Some(id),
        Announcement::Logged(entry) => entry.id.as_ref(),
    }
}

fn is_strangers(announcement: &Announcement) -> bool {
    matches!(announcement, Announcement::Logged(entry) if entry.event.is_from_strangers())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deleted(count: usize) -> Vec<Announcement> {
        (0..count).map(|number| Announcement::KeyDeleted(format!("web{number}").parse().unwrap())).collect()
    }

    fn sent_at(outbox: &Outbox, now: Instant) -> Vec<Announcement> {
        std::iter::from_fn(|| lock(&outbox.queues).take(now).ok()).collect()
    }

    #[test]
    fn bulk_work_is_announced_at_fifty_events_a_second() {
        let (outbox, now) = (Outbox::default(), Instant::now());
        outbox.post(deleted(1000));
        assert_eq!(
            [0, 0, 200].map(|millis| sent_at(&outbox, now + Duration::from_millis(millis)).len()),
            [50, 0, 10]
        );
        for (count, sent) in [(9, 0), (8, 8)] {
            outbox.post(vec![Announcement::KeyAccepted("other".parse().unwrap()); count]);
            lock(&outbox.queues).slow.truncate(940);
            assert_eq!(sent_at(&outbox, now).len(), sent);
        }
    }

    #[test]
    fn an_enrolment_goes_past_all_but_the_earlier_events_of_its_own_id() {
        let (outbox, now) = (Outbox::default(), Instant::now());
        outbox.post(deleted(1000));
        sent_at(&outbox, now);
        outbox.post(vec![Announcement::KeyAccepted("web900".parse().unwrap())]);
        let sent = sent_at(&outbox, now);
        assert!(
            matches!(&sent[..], [Announcement::KeyDeleted(old), Announcement::KeyAccepted(new)] if old == new),
            "{sent:?}"
        );
    }
}
