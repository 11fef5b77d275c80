//! Keeping the invitations in step with the registry, and the registry with the pools' `rotate-after`.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::MinionId;
use tokio::time::{Instant, sleep};

use crate::api::{FollowRotation, RotationProgress};
use crate::commands::key_rotation::{self, Round};
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::model::Access;
use crate::registry::Context;

/// A long list is read for at most a tenth of the time.
const REST: u32 = 9;

pub async fn refresh(server: &Arc<Server>) -> Result<()> {
    let failures = server.invitations.take_failures();
    let record = |guardian: &mut Guardian, some: &[((MinionId, _), String)]| {
        guardian.transact(|tx| {
            some.iter().try_for_each(|((id, key), cause)| key_rotation::record_failure(tx, id, *key, cause))
        })
    };
    server.writer.in_batches(failures, record).await?;
    let is_any = server.writer.look(|cx| cx.has_key_rotations()).await?;
    let round = if is_any { server.clone().view(key_rotation::round).await? } else { Round::default() };
    server.invitations.follow(round);
    Ok(())
}

pub async fn keep_fresh(server: Arc<Server>) -> Result<()> {
    let began = Instant::now();
    refresh(&server).await?;
    sleep((REST * began.elapsed()).min(Duration::from_secs(10))).await;
    Ok(())
}

pub async fn follow_pools(server: Arc<Server>) -> Result<()> {
    let has_limits = shortest_limit(&server).is_some();
    let is_wanted =
        server.writer.look(move |cx| Ok((has_limits || cx.has_key_rotations()?) && cx.may_do_timed_work()?));
    if server.dry_run || !is_wanted.await? {
        return Ok(());
    }
    let ids = server.clone().view(key_rotation::out_of_step_with_pools).await?;
    server.writer.for_each_id(ids, key_rotation::follow_pool).await
}

/// How often to do that.
pub fn pool_interval(server: &Server) -> Duration {
    shortest_limit(server)
        .map_or(Duration::ZERO, |limit| limit / 10)
        .clamp(Duration::from_secs(2), Duration::from_secs(60))
}

fn shortest_limit(server: &Server) -> Option<Duration> {
    let settings = server.settings();
    settings.pools.keys().filter_map(|pool| settings.pool(pool).rotate_after).min()
}

pub async fn progress(
    server: Arc<Server>,
    access: Access,
    FollowRotation(request): FollowRotation,
) -> Result<RotationProgress> {
    let command = request.machines()?.command(&access.reach);
    let read = move |cx: &Context| key_rotation::progress(cx, &command);
    let (progress, ended) = server.clone().fresh_view(access, read).await?;
    server.writer.for_each_id(ended, key_rotation::close).await.map(|()| progress)
}
