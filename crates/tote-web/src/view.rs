//! What has changed in a chat since the record that a browser last saw.
//!
//! Items are sent whole, under their numbers, so an answer that is lost or repeated does no harm.

use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tote_core::scene::{Item, Scene};
use tote_core::{ChatId, Seq, Status, question};
use tote_rpc::{Client, Result, api};

const SCENES_KEPT: usize = 8;

#[derive(Deserialize)]
pub(crate) struct Query {
    chat: ChatId,
    after: Seq,
    /// With one, the answer waits for news.
    status: Option<Status>,
    /// How many of the last items the browser shows.
    most: usize,
}

/// With the lines that every face has in common.
pub(crate) fn with_words(chat: &api::ChatView) -> Value {
    let mut shown = json!(chat);
    shown["whereabouts"] = json!(chat.whereabouts());
    shown["isSafeToLeave"] = json!(chat.is_safe_to_leave());
    shown["state"] = json!(chat.status_in_words());
    shown["trouble"] = json!(chat.trouble(SystemTime::now().into()));
    shown["used"] = json!(chat.usage.in_words());
    shown["mayUse"] = json!(chat.allowance.in_words());
    shown["limitReached"] = json!(chat.allowance.used_up());
    shown
}

pub(crate) struct Scenes {
    /// The latest to be looked at is last.
    kept: Mutex<Vec<(ChatId, Arc<Mutex<Scene>>)>>,
    hostname: Option<String>,
}

impl Scenes {
    pub(crate) fn new(hostname: Option<String>) -> Scenes {
        Scenes { kept: Mutex::default(), hostname }
    }
    async fn of(&self, chat: &ChatId) -> Arc<Mutex<Scene>> {
        let mut all = self.kept.lock().await;
        let scene = all
            .extract_if(.., |(id, _)| id == chat)
            .next()
            .map(|(_, scene)| scene)
            .unwrap_or_else(|| Arc::new(Mutex::new(Scene::seen_on(self.hostname.clone()))));
        all.push((chat.clone(), scene.clone()));
        (all.len() > SCENES_KEPT).then(|| all.remove(0));
        scene
    }

    pub(crate) async fn view(&self, daemon: &Client, query: Query) -> Result<Value> {
        let shared = self.of(&query.chat).await;
        let mut status = query.status;
        let (scene, chat) = loop {
            let after = shared.lock().await.last_seq;
            let page = daemon
                .call(&api::Log {
                    chat: query.chat.to_string(),
                    after,
                    wait: status.is_some() && after == query.after,
                    status: status.take(),
                })
                .await?;
            let mut scene = shared.lock().await;
            for record in page.parsed() {
                scene.read(&record);
            }
            if scene.last_seq >= page.last_seq || page.records.is_empty() {
                break (scene, page.chat);
            }
        };
        let first = scene.items.len().saturating_sub(query.most);
        let changed = scene
            .items
            .iter()
            .enumerate()
            .skip(first)
            .filter(|(_, (changed, _))| *changed > query.after);
        let items = changed.map(|(number, (_, item))| {
            let html = if let Item::Reply { text } = item {
                Some(crate::markdown::to_html(text))
            } else {
                None
            };
            (
                number,
                html.map_or_else(|| json!(item), |html| json!({"kind": "reply", "html": html})),
            )
        });
        Ok(json!({
            "fields": chat.pending.first().and_then(|open| open.form.as_ref())
                .map(question::fields),
            "planHtml": chat.pending.first().and_then(|open| open.plan.as_deref())
                .map(crate::markdown::to_html),
            "chat": with_words(&chat),
            "lastSeq": scene.last_seq,
            "first": first,
            "items": items.collect::<Vec<_>>(),
            "plan": scene.plan,
            "usage": scene.usage,
            "choices": {"model": scene.choices("model"), "mode": scene.choices("mode")},
        }))
    }
}
