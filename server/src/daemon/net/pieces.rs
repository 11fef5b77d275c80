//! A long JSON array. The client reads its start while the middle is written on all cores, and the end is found.

use axum::BoxError;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use saltward_base::Result;
use serde::Serialize;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const ITEMS_IN_A_PIECE: usize = 200;
const PIECES_AHEAD: usize = 8;
const USUAL_ITEM_BYTES: usize = 512;

/// It never waits for the client, so a slow one cannot hold up a view.
pub struct Array<T> {
    items: Vec<T>,
    sender: UnboundedSender<Result<Piece<T>>>,
}

struct Piece<T> {
    items: Vec<T>,
    is_last: bool,
}

impl<T> Array<T> {
    pub fn push(&mut self, item: T) {
        if self.items.len() == ITEMS_IN_A_PIECE {
            let items = std::mem::replace(&mut self.items, Vec::with_capacity(ITEMS_IN_A_PIECE));
            self.sender.send(Ok(Piece { items, is_last: false })).ok();
        }
        self.items.push(item);
    }
}

impl<T: Serialize> Piece<T> {
    fn write(self, is_first: bool) -> Result<Vec<u8>, BoxError> {
        let mut json = Vec::with_capacity(self.items.len() * USUAL_ITEM_BYTES);
        serde_json::to_writer(&mut json, &self.items)?;
        json[0] = if is_first { b'[' } else { b',' };
        json.truncate(json.len() - usize::from(!self.is_last));
        Ok(json)
    }
}

/// A failure of `fill` before the first piece is the reply. A later one breaks the reply off, short of its `]`.
pub async fn in_pieces<T, F>(fill: impl FnOnce(Array<T>) -> F) -> Result<Response>
where
    T: Serialize + Send + 'static,
    F: Future<Output = Result<Array<T>>> + Send + 'static,
{
    let (sender, mut rest) = unbounded_channel();
    let filled = fill(Array { items: Vec::new(), sender: sender.clone() });
    tokio::spawn(async move {
        sender.send(filled.await.map(|array| Piece { items: array.items, is_last: true })).ok();
    });
    let first = rest.recv().await.transpose()?;
    let pieces = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |task| rest.poll_recv(task)));
    let written = pieces
        .enumerate()
        .map(|(number, piece)| tokio::spawn(async move { piece?.write(number == 0) }))
        .buffered(PIECES_AHEAD)
        .map(|json| json?);
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(written)).into_response())
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;
    use saltward_base::Kind;

    use super::*;

    /// `None` if it breaks off.
    async fn reply(count: usize, end: Result<()>) -> Result<Option<Vec<usize>>> {
        let response = in_pieces(|mut array| async move {
            (0..count).for_each(|item| array.push(item));
            end.map(|()| array)
        });
        let json = to_bytes(response.await?.into_body(), usize::MAX).await.ok();
        Ok(json.map(|json| serde_json::from_slice(&json).unwrap()))
    }

    #[tokio::test]
    async fn the_pieces_of_an_array_of_any_length_make_that_array() {
        for count in [0, 1, 199, 200, 201, 1600, 1601] {
            assert_eq!(reply(count, Ok(())).await.unwrap(), Some(Vec::from_iter(0..count)));
        }
    }

    #[tokio::test]
    async fn a_failure_is_never_taken_for_a_shorter_array() {
        let fail_after = |count| reply(count, Err(Kind::Failed.because("stuck", "the disk hangs")));
        assert_eq!(fail_after(200).await.unwrap_err().code, "stuck");
        assert_eq!(fail_after(201).await.unwrap(), None);
    }
}
