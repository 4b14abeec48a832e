//! The full-text index. It catches up when someone searches, so a streaming agent never pays for
//! it.

use rusqlite::{Connection, Result, params};
use tote_core::transcript::said;
use tote_core::{ChatId, Event, Record, Seq};

use super::tables::{self, SEARCHED};

const BATCH_BYTES: usize = 1 << 20;
const MAX_HITS: u32 = 100;

/// Indexes the chat's next page of records. A reply that is still streaming is cut where it stands.
pub(crate) fn index_more(db: &Connection, chat: &ChatId) -> Result<()> {
    let after = SEARCHED.get(db, chat)?.unwrap_or(0);
    let lines = tables::page(db, chat, after, BATCH_BYTES)?;
    let mut messages = Vec::<(Seq, String)>::new();
    let mut replying = false;
    for Record { seq, event, .. } in lines.iter().filter_map(|line| Record::parse(line).ok()) {
        let text = match event {
            Event::Update { update } => {
                let Some(text) = said(&update) else { continue };
                match messages.last_mut().filter(|_| replying) {
                    Some((_, reply)) => reply.push_str(&text),
                    None => messages.push((seq, text.into())),
                }
                replying = true;
                continue;
            }
            Event::Queued { prompt_id, text, .. } if !prompt_id.is_continuation() => text,
            Event::ToolBegan { title, .. } => title,
            _ => continue,
        };
        messages.push((seq, text));
        replying = false;
    }
    let mut insert = db.prepare_cached("INSERT INTO messages VALUES (?, ?, ?)")?;
    messages.iter().try_for_each(|(seq, text)| {
        insert.execute(params![text, chat.as_str(), *seq as i64]).map(drop)
    })?;
    SEARCHED.put(db, chat, &(after + lines.len() as u64))
}

/// The best matches: chat, record and snippet. Each word is quoted, so none is FTS5 syntax.
pub(crate) fn find(db: &Connection, text: &str) -> Result<Vec<(String, Seq, String)>> {
    let words: Vec<String> =
        text.split_whitespace().map(|word| format!("\"{}\"*", word.replace('"', "\"\""))).collect();
    let mut query = db.prepare_cached(
        "SELECT chat, seq, snippet(messages, 0, '', '', '…', 14) FROM messages(?) ORDER BY rank \
         LIMIT ?",
    )?;
    query
        .query_map(params![words.join(" "), MAX_HITS], |row| {
            Ok((row.get(0)?, row.get::<_, i64>(1)? as Seq, row.get(2)?))
        })?
        .collect()
}

pub(super) fn forget(db: &Connection, chat: &ChatId) -> Result<()> {
    if SEARCHED.get(db, chat)?.is_some() {
        db.execute("DELETE FROM messages WHERE chat = ?", [chat.as_str()])?;
    }
    SEARCHED.delete(db, chat)
}
