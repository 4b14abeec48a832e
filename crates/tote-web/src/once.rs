//! Requests that a browser may send again after a lost answer, and that must act only once.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tote_rpc::{Context, Result};

const ANSWERS_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct Answers(Mutex<VecDeque<(String, Arc<OnceCell<Value>>)>>);

impl Answers {
    /// Gives the earlier answer to the request `id`, if that succeeded.
    pub(crate) async fn once(
        &self,
        id: String,
        asking: impl Future<Output = Result<Value>> + Send + 'static,
    ) -> Result<Value> {
        let mut all = self.0.lock().await;
        let known = all.iter().find(|(known, _)| *known == id).map(|(_, answer)| answer.clone());
        let answer = known.unwrap_or_default();
        all.push_front((id, answer.clone()));
        all.truncate(ANSWERS_KEPT);
        drop(all);
        // In a task of its own, which outlives the browser's connection.
        let task = tokio::spawn(async move { answer.get_or_try_init(|| asking).await.cloned() });
        task.await.context("the request")?
    }
}
