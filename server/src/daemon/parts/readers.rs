//! Views read the registry over connections of their own, so that they and the writer do not queue for each other.

use std::sync::{Arc, Mutex};

use saltward_base::{Result, lock};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::writer::{View, Writer};
use crate::model::Access;
use crate::registry::Context;
use crate::settings::Settings;

const MOST_CONNECTIONS: usize = 4;

pub struct Readers {
    open: Box<dyn Fn() -> Result<Context> + Send + Sync>,
    idle: Mutex<Vec<Context>>,
    seats: Arc<Semaphore>,
}

impl Readers {
    pub fn new(open: impl Fn() -> Result<Context> + Send + Sync + 'static) -> Self {
        Self { open: Box::new(open), idle: Mutex::default(), seats: Semaphore::new(MOST_CONNECTIONS).into() }
    }

    pub async fn seat(&self) -> Option<OwnedSemaphorePermit> {
        self.seats.clone().acquire_owned().await.ok()
    }

    /// Runs `view` on a snapshot that is taken between two of the writer's turns. It blocks.
    pub fn read<T>(
        &self,
        writer: &Arc<Writer>,
        settings: Arc<Settings>,
        access: Access,
        view: impl View<T>,
    ) -> Result<T>
    where
        T: Send + 'static,
    {
        let (known, runtime) = (lock(&self.idle).pop(), Handle::current());
        let begin = |cx: Context| cx.begin_snapshot(|| runtime.block_on(writer.between_turns()));
        // It fails when the process has no descriptor left, or the database no connection.
        let Ok(mut snapshot) = known.map_or_else(&self.open, Ok).and_then(begin) else {
            return runtime.block_on(writer.look_as(access, view));
        };
        (snapshot.0.now, snapshot.0.settings, snapshot.0.access) = (writer.now(), settings, access);
        let (result, cx) = (view(&snapshot.0), snapshot.end());
        lock(&self.idle).extend(cx);
        result
    }
}
