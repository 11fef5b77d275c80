//! What has happened since the server started, for Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use saltward_base::text;
use saltward_proto::messages::Outcome;

use crate::model::Announcement;

pub type Label = [(&'static str, String); 1];

#[derive(Debug, Default)]
pub struct Counters {
    pub heartbeats: Counter,
    pub datagram_heartbeats: Counter,
    pub rate_limited: Counter,
    pub enrolments: Family<Label, Counter>,
    pub events: Family<Label, Counter>,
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
