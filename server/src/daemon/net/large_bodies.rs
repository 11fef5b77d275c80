//! Bodies that may be larger than any other: inventories' reports. Their sender's right is checked first.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::MOST_BODY_BYTES;
use saltward_proto::inventory::MOST_REPORT_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

use super::http::{discard, read_bytes};

/// How many bytes of them are read and worked on at once. It guards memory, and so belongs to the process.
const MAX_BYTES_AT_ONCE: usize = 2 * MOST_REPORT_BYTES;

static ROOM: Semaphore = Semaphore::const_new(MAX_BYTES_AT_ONCE);

/// How long one waits for room.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// Waits for room, reads `body`, parses it on a thread that may block, and then does `work`.
pub async fn work_on<R, T, F>(
    body: Body,
    parse: fn(&[u8]) -> Result<R>,
    work: impl FnOnce(R) -> F + Send + 'static,
) -> Result<T>
where
    R: Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let Some(room) = wait_for_room(&ROOM, body.size_hint().exact(), MAX_WAIT).await else {
        discard(body, MOST_REPORT_BYTES).await;
        let cause = "the server is taking in too many large reports just now";
        return Err(Kind::Unreachable.because("busy", cause).next("Try again."));
    };
    let bytes = read_bytes(body, MOST_REPORT_BYTES).await?;
    // In a task of its own, so that a sender who hangs up does not free the room while the memory is in use.
    let task = tokio::spawn(async move {
        let _room = room;
        let request = spawn_blocking(move || parse(&bytes)).await.map_err(internal)??;
        work(request).await
    });
    task.await.map_err(internal)?
}

/// A body that gives no `length` may be of the largest size. One of the usual size needs no room, and never waits.
async fn wait_for_room(
    room: &Semaphore,
    length: Option<u64>,
    patience: Duration,
) -> Option<SemaphorePermit<'_>> {
    let length = length.unwrap_or(u64::MAX).min(MOST_REPORT_BYTES as u64) as u32;
    let needed = if length as usize <= MOST_BODY_BYTES { 0 } else { length };
    timeout(patience, room.acquire_many(needed)).await.ok()?.ok()
}

fn internal(error: JoinError) -> Failure {
    Kind::Failed.because("internal", error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_of_the_largest_leave_room_only_for_bodies_of_the_usual_size() {
        let room = Semaphore::new(MAX_BYTES_AT_ONCE);
        let take = |length: Option<usize>| wait_for_room(&room, length.map(|it| it as u64), Duration::ZERO);
        let largest = [take(Some(MOST_REPORT_BYTES)).await.unwrap(), take(None).await.unwrap()];
        assert!(take(Some(MOST_BODY_BYTES)).await.is_some());
        assert!(take(Some(MOST_BODY_BYTES + 1)).await.is_none());
        drop(largest);
        assert!(take(Some(MOST_BODY_BYTES + 1)).await.is_some());
    }
}
