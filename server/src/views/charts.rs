//! The figures behind the page's charts.

use std::time::Duration;

use jiff::Timestamp;
use saltward_base::Result;
use serde::{Deserialize, Serialize};

use crate::model::Event;
use crate::policy::history;
use crate::registry::Context;
use crate::roster::Member;

const DAY: u64 = 86_400;
const DAYS: usize = 30;

const ARRIVALS: [Event; 5] =
    [Event::Accepted, Event::Replaced, Event::Reinstated, Event::Restored, Event::Noticed];
const RETIREMENTS: [Event; 3] = [Event::Retired, Event::Revoked, Event::Banned];

/// How long ago a key was last seen: within this time, and not within the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Age {
    Minutes,
    Hour,
    Day,
    Week,
    Month,
    Older,
    Never,
}

impl Age {
    pub const ALL: [Self; 7] =
        [Self::Minutes, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Older, Self::Never];

    fn of(age: Option<Duration>) -> Self {
        match age.map(|age| age.as_secs()) {
            None => Self::Never,
            Some(..300) => Self::Minutes,
            Some(..3600) => Self::Hour,
            Some(..DAY) => Self::Day,
            Some(seconds) if seconds < 7 * DAY => Self::Week,
            Some(seconds) if seconds < 30 * DAY => Self::Month,
            Some(_) => Self::Older,
        }
    }

    /// Salt's last trace stands in for a sign of life, as in `list`.
    pub(super) fn of_member(cx: &Context, member: &Member) -> Self {
        let trace = || cx.has_history(true).then(|| history::last_trace(&member.machine));
        Self::of(member.record.life.last_seen.or_else(trace).map(|time| cx.now.age_of(time)))
    }
}

/// One day in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Day {
    pub start: Timestamp,
    pub arrivals: u64,
    pub retirements: u64,
}

/// The last 30, which end with today.
pub fn days(cx: &Context) -> Result<Vec<Day>> {
    let today = cx.now.wall.as_second().unsigned_abs() % DAY;
    let first = cx.now.before(Duration::from_secs(today + (DAYS as u64 - 1) * DAY));
    let day = |number| Day {
        start: first.after(Duration::from_secs(number * DAY)).wall,
        arrivals: 0,
        retirements: 0,
    };
    let mut days: Vec<_> = (0..DAYS as u64).map(day).collect();
    // What a first start finds has not arrived just then, and would dwarf every other day.
    let first_start = cx.entry_after(0)?.map(|entry| entry.time);
    for event in ARRIVALS.into_iter().chain(RETIREMENTS) {
        let after_first_start =
            first_start.filter(|_| event == Event::Noticed).map(|it| it + Duration::from_secs(1));
        let since = after_first_start.unwrap_or(first.wall).max(first.wall);
        for (time, count) in cx.times_of(event, since, &cx.access.reach)? {
            let number = (time.as_second() - first.wall.as_second()).unsigned_abs() / DAY;
            let Some(day) = days.get_mut(number as usize) else { continue };
            *(if ARRIVALS.contains(&event) { &mut day.arrivals } else { &mut day.retirements }) += count;
        }
    }
    Ok(days)
}
