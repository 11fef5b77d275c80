//! What has happened since the server started, for Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use saltward_base::text;
use saltward_proto::messages::Outcome;

use crate::model::{Announcement, Event};

pub type Label = [(&'static str, String); 1];

#[derive(Debug)]
pub struct Counters {
    pub heartbeats: Counter,
    pub datagram_heartbeats: Counter,
    pub rate_limited: Counter,
    pub enrolments: Family<Label, Counter>,
    pub events: Family<Label, Counter>,
}

impl Default for Counters {
    /// The series that the example alerts read start at 0. Prometheus sees no increase in one that appears at 1.
    fn default() -> Self {
        let starting_with = |label: Label| {
            let family = Family::<Label, Counter>::default();
            family.get_or_create(&label).inc_by(0);
            family
        };
        Self {
            heartbeats: Counter::default(),
            datagram_heartbeats: Counter::default(),
            rate_limited: Counter::default(),
            enrolments: starting_with([("outcome", text::name_of(&Outcome::Refused))]),
            events: starting_with([("event", text::name_of(&Event::AesRotated))]),
        }
    }
}

impl Counters {
    pub fn count_enrolment(&self, outcome: Outcome) {
        self.enrolments.get_or_create(&[("outcome", text::name_of(&outcome))]).inc();
    }

    pub fn count(&self, announcement: &Announcement) {
        if let Announcement::Logged(entry) = announcement {
            self.events.get_or_create(&[("event", text::name_of(&entry.event))]).inc();
        }
    }
}
