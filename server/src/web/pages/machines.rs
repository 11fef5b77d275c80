//! Every key, with a search and filters that are all in the link.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;
use saltward_base::text::name_of;

use crate::api::State;
use crate::views::charts::Age;
use crate::views::search::{self, Search};
use crate::web::frame::{Frame, render};
use crate::web::parts::{Choice, Key, Pager};
use crate::web::visit::Visit;

const ROWS: usize = 50;
const FILTERS: [&str; 4] = ["q", "state", "pool", "seen"];

#[derive(Template)]
#[template(path = "machines.html")]
struct Machines {
    frame: Frame,
    text: String,
    states: Vec<Choice>,
    pools: Vec<Choice>,
    ages: Vec<Choice>,
    is_filtered: bool,
    keys: Vec<Key>,
    pager: Pager,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let (fields, rows) = (&visit.fields, Pager::rows(&visit.fields, ROWS)?);
    let (state, pool, seen) = (fields.chosen("state")?, fields.typed("pool")?, fields.chosen("seen")?);
    let search = Search { text: fields.text("q").to_owned(), state, pool, seen };
    let (asked, page) = (search.clone(), rows.clone());
    let mut found = visit.view(move |cx| search::find(cx, &asked, page)).await?;
    found.pools.extend(search.pool);
    let age =
        |age| Choice { value: name_of(&age), label: age_label(age).into(), is_chosen: seen == Some(age) };
    render(Machines {
        frame: visit.frame("/machines"),
        text: search.text,
        states: Choice::among(State::ALL.iter().map(name_of), fields.text("state")),
        pools: Choice::among(found.pools.iter().map(ToString::to_string), fields.text("pool")),
        ages: Age::ALL.map(age).into(),
        is_filtered: FILTERS.iter().any(|name| !fields.text(name).is_empty()),
        keys: found.rows.iter().map(Key::from).collect(),
        pager: Pager::numbered(&rows, found.total, |page| {
            fields.link("/machines", &FILTERS, &[("page", page)])
        }),
    })
}

pub fn age_label(age: Age) -> &'static str {
    match age {
        Age::Minutes => "Under 5 min",
        Age::Hour => "5 min to 1 h",
        Age::Day => "1 h to 1 day",
        Age::Week => "1 to 7 days",
        Age::Month => "7 to 30 days",
        Age::Older => "Over 30 days",
        Age::Never => "Never",
    }
}
