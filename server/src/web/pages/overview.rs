//! What needs an operator now, and how the fleet is doing.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;
use saltward_base::text::name_of;

use super::machines::age_label;
use crate::api::{State, Status};
use crate::daemon::operations;
use crate::registry::Context;
use crate::views::approvals;
use crate::views::charts::{self, Age, Day};
use crate::views::status::Depth;
use crate::web::fields::link;
use crate::web::frame::{Frame, render};
use crate::web::parts::{Link, Trouble, grouped};
use crate::web::visit::Visit;

const MOST_PROBLEMS: usize = 12;
const MOST_WAITING: usize = 6;

/// In hundredths of a chart. A bar that stands for anything at all can be seen.
const SHORTEST_BAR: f64 = 1.0;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    status: Status,
    tiles: Vec<Figure>,
    waiting: usize,
    first_waiting: Vec<Link>,
    problems: Vec<Trouble>,
    ages: Vec<Figure>,
    days: DayChart,
}

struct Figure {
    kind: String,
    label: String,
    count: String,
    href: String,
    /// The length of its bar, in hundredths.
    length: f64,
}

/// Arrivals stand on the axis, and retirements hang from it, on one scale. Places are in hundredths.
struct DayChart {
    columns: Vec<Column>,
    width: f64,
    axis: f64,
    /// The highest count on either side, and the sum.
    arrivals: [String; 2],
    retirements: [String; 2],
}

struct Column {
    date: String,
    day: Day,
    left: f64,
    up: f64,
    down: f64,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let status = {
        let _turn = visit.site.turn.acquire().await;
        operations::status(&visit.site.server, visit.caller.access.clone(), Depth::Brief).await?
    };
    let (waiting, days) = visit.view(|cx: &Context| Ok((approvals::waiting(cx)?, charts::days(cx)?))).await?;
    let tile = |(state, &count): (&State, &usize)| {
        let (kind, is_shown) = (name_of(state), count > 0 || *state <= State::Unmanaged);
        let href = link("/machines", &[("state", &kind)]);
        is_shown.then(|| Figure { label: kind.clone(), kind, count: grouped(count), href, length: 0.0 })
    };
    render(Overview {
        frame: visit.frame("/"),
        tiles: status.counts.iter().filter_map(tile).collect(),
        waiting: waiting.len(),
        first_waiting: waiting.iter().take(MOST_WAITING).map(|(id, _)| id.into()).collect(),
        problems: status.problems.iter().take(MOST_PROBLEMS).map(Trouble::from).collect(),
        ages: age_bars(&Vec::from_iter(Age::ALL.into_iter().zip(status.ages.iter().copied()))),
        days: DayChart::of(&days),
        status,
    })
}

impl Overview {
    fn has_problem(&self, code: &str) -> bool {
        self.status.problems.iter().any(|problem| problem.code == code)
    }
}

fn bar(count: u64, whole: u64) -> f64 {
    if count == 0 { 0.0 } else { (100.0 * count as f64 / whole as f64).max(SHORTEST_BAR) }
}

fn age_bars(ages: &[(Age, usize)]) -> Vec<Figure> {
    let most = ages.iter().map(|&(_, count)| count).max().unwrap_or_default();
    let figure = |&(age, count): &(Age, usize)| {
        let (kind, length) = (name_of(&age), bar(count as u64, most as u64));
        Figure {
            href: link("/machines", &[("seen", &kind)]),
            label: age_label(age).into(),
            count: grouped(count),
            kind,
            length,
        }
    };
    ages.iter().filter(|&&(age, count)| age != Age::Never || count > 0).map(figure).collect()
}

impl DayChart {
    fn of(days: &[Day]) -> Self {
        let figures = |count: fn(&Day) -> u64| {
            [days.iter().map(count).max().unwrap_or_default(), days.iter().map(count).sum()]
        };
        let (arrivals, retirements) = (figures(|day| day.arrivals), figures(|day| day.retirements));
        let (whole, step) = (arrivals[0] + retirements[0], 100.0 / days.len() as f64);
        let column = |(number, &day): (usize, &Day)| Column {
            date: day.start.strftime("%-d %b").to_string(),
            left: step * (number as f64 + 0.15),
            up: bar(day.arrivals, whole),
            down: bar(day.retirements, whole),
            day,
        };
        Self {
            columns: days.iter().enumerate().map(column).collect(),
            width: 0.7 * step,
            axis: if whole == 0 { 50.0 } else { bar(arrivals[0], whole) },
            arrivals: arrivals.map(|count| grouped(count as usize)),
            retirements: retirements.map(|count| grouped(count as usize)),
        }
    }
}
