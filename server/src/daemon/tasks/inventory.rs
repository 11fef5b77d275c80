//! Taking in an inventory's report. Only the machines of which it has news cost the writer anything.

use std::sync::Arc;

use saltward_base::{Kind, Result};
use saltward_proto::inventory::{Report, Reported};
use tokio::task::spawn_blocking;

use crate::commands::inventory;
use crate::daemon::server::Server;
use crate::model::{Listing, Remit};
use crate::views;

pub async fn take_in(
    server: Arc<Server>,
    actor: Arc<str>,
    reporter: Remit,
    report: Report,
) -> Result<Reported> {
    let Report { name, report } = report;
    let listing = spawn_blocking(move || Listing::read(&report).map(Arc::new))
        .await
        .map_err(|error| Kind::Failed.because("internal", error))?;
    server.catch_up().await;
    let (own_name, own_actor) = (name.clone(), actor.clone());
    // The writer gets a clone, so that it is not the one to free a long listing.
    let own_listing = listing.clone();
    let receive = server.writer.turn(move |guardian| {
        guardian
            .on_behalf_of(&own_actor)
            .transact(|tx| inventory::receive(tx, &own_name, reporter, own_listing))
    });
    let report = Arc::new(receive.await??);

    let own = report.clone();
    let ids = server.clone().view(move |cx| Ok(own.concerned(cx))).await?;
    let own = report.clone();
    let apply = server.writer.in_batches(ids, move |guardian, some| {
        guardian.on_behalf_of(&actor).transact(|tx| some.iter().try_for_each(|id| own.apply(tx, id)))
    });
    apply.await?;

    let (serial, listed) = (report.inventory.serial, report.listing.machines().len());
    server.writer.transact(move |tx| report.conclude(tx)).await?;
    let keys = server.view(move |cx| Ok(views::inventories::tallies(cx).remove(&serial))).await?;
    Ok(Reported { name, listed, keys: keys.unwrap_or_default() })
}
