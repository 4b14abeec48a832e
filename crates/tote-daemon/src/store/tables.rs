//! The statements for chats and their logs.

use std::fmt::Display;
use std::marker::PhantomData;

use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tote_core::{ChatId, Event, History, MachineId, Record, Seq};

pub(crate) const SEARCHED: Table<Seq> = Table::named("searched");

const PAGE_RECORDS: u32 = 5000;

/// JSON values by id.
pub(crate) struct Table<T>(&'static str, PhantomData<T>);

impl<T> Table<T> {
    pub(crate) const fn named(name: &'static str) -> Table<T> {
        Table(name, PhantomData)
    }
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::FromSqlConversionFailure(0, Type::Text, cause.into())
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    pub(crate) fn put(&self, db: &Connection, id: impl Display, value: &T) -> Result<()> {
        let json = serde_json::to_string(value).map_err(unreadable)?;
        db.prepare_cached(&format!("REPLACE INTO {} VALUES (?, ?)", self.0))?
            .execute((id.to_string(), json))
            .map(drop)
    }

    pub(crate) fn get(&self, db: &Connection, id: impl Display) -> Result<Option<T>> {
        let mut query = db.prepare_cached(&format!("SELECT value FROM {} WHERE id = ?", self.0))?;
        query
            .query_row([id.to_string()], |row| {
                serde_json::from_str(row.get_ref(0)?.as_str()?).map_err(unreadable)
            })
            .optional()
    }

    /// Passes over rows that cannot be read, so that each costs only itself.
    pub(crate) fn all(&self, db: &Connection) -> Result<Vec<T>> {
        Ok(self.rows(db)?.into_iter().filter_map(|(_, value)| value).collect())
    }

    /// The ids of those rows.
    pub(crate) fn damaged(&self, db: &Connection) -> Result<Vec<String>> {
        Ok(self
            .rows(db)?
            .into_iter()
            .filter(|(_, value)| value.is_none())
            .map(|(id, _)| id)
            .collect())
    }

    fn rows(&self, db: &Connection) -> Result<Vec<(String, Option<T>)>> {
        let mut query = db.prepare(&format!("SELECT id, value FROM {}", self.0))?;
        let read = |row: &rusqlite::Row| {
            let id = row.get(0)?;
            let value = serde_json::from_slice(row.get_ref(1)?.as_bytes()?);
            let complain = |cause: &_| {
                tracing::error!("the row {id} of the store's {} is damaged: {cause}", self.0)
            };
            let value = value.inspect_err(complain).ok();
            Ok::<(String, _), Error>((id, value))
        };
        query.query_map([], read)?.collect()
    }

    pub(crate) fn delete(&self, db: &Connection, id: impl Display) -> Result<()> {
        db.prepare_cached(&format!("DELETE FROM {} WHERE id = ?", self.0))?
            .execute([id.to_string()])
            .map(drop)
    }
}

pub(crate) fn identity(db: &Connection) -> Result<MachineId> {
    db.query_row("SELECT id FROM identity", [], |row| {
        row.get_ref(0)?.as_str()?.parse().map_err(unreadable)
    })
}

/// The end of a log. Two logs with the same tip are the same, byte for byte.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
pub(crate) struct Tip {
    pub seq: Seq,
    hash: [u8; 16],
}

/// A record, ready to be stored.
pub(crate) struct Line {
    tip: Tip,
    streamed: bool,
    text: String,
}

impl Tip {
    /// Moves past `record`, whose exact text is `text`.
    pub(crate) fn advance(&mut self, record: &Record, text: String) -> Line {
        blake3::Hasher::new()
            .update(&self.hash)
            .update(text.as_bytes())
            .finalize_xof()
            .fill(&mut self.hash);
        self.seq = record.seq;
        Line { tip: *self, streamed: matches!(record.event, Event::Update { .. }), text }
    }
}

pub(crate) fn append(db: &Connection, chat: &ChatId, lines: &[Line]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?;
    lines.iter().try_for_each(|line| {
        insert
            .execute(params![
                chat.as_str(),
                line.tip.seq as i64,
                line.streamed,
                line.tip.hash,
                line.text
            ])
            .map(drop)
    })
}

/// Whether the chat's log starts with the log that ends in `tip`.
pub(crate) fn starts_with(db: &Connection, chat: &ChatId, tip: Tip) -> Result<bool> {
    let mut query =
        db.prepare_cached("SELECT 1 FROM records WHERE chat = ? AND seq = ? AND hash = ?")?;
    Ok(tip.seq == 0 || query.exists(params![chat.as_str(), tip.seq as i64, tip.hash])?)
}

pub(crate) fn tip_at(db: &Connection, chat: &ChatId, seq: Seq) -> Result<Tip> {
    let sql = "SELECT hash FROM records WHERE chat = ? AND seq = ?";
    db.query_row(sql, params![chat.as_str(), seq as i64], |row| Ok(Tip { seq, hash: row.get(0)? }))
}

/// The size of the lines after `after`.
pub(crate) fn bytes_after(db: &Connection, chat: &ChatId, after: Seq) -> Result<u64> {
    let sql = "SELECT total(octet_length(line)) FROM records WHERE chat = ? AND seq > ?";
    db.query_row(sql, params![chat.as_str(), after as i64], |row| row.get(0))
        .map(|sum: f64| sum as u64)
}

/// The next lines after `after`: up to the first that passes `bytes`.
pub(crate) fn page(
    db: &Connection,
    chat: &ChatId,
    after: Seq,
    bytes: usize,
) -> Result<Vec<String>> {
    let mut query = db.prepare_cached(
        "SELECT line FROM records WHERE chat = ? AND seq > ? ORDER BY seq LIMIT ?",
    )?;
    let mut rows = query.query(params![
        chat.as_str(),
        i64::try_from(after).unwrap_or(i64::MAX),
        PAGE_RECORDS
    ])?;
    let mut lines = Vec::new();
    let mut total = 0;
    while total < bytes
        && let Some(row) = rows.next()?
    {
        let line: String = row.get(0)?;
        total += line.len();
        lines.push(line);
    }
    Ok(lines)
}

pub(crate) fn each_record(
    db: &Connection,
    chat: &ChatId,
    after: Seq,
    mut visit: impl FnMut(Record),
) -> Result<()> {
    let mut query =
        db.prepare_cached("SELECT line FROM records WHERE chat = ? AND seq > ? ORDER BY seq")?;
    query
        .query_map(params![chat.as_str(), after as i64], parse)?
        .try_for_each(|record| record.map(&mut visit))
}

/// The log without its streamed output.
pub(crate) fn outline(db: &Connection, chat: &ChatId) -> Result<Vec<Record>> {
    let mut query = db.prepare_cached(
        "SELECT line FROM records INDEXED BY records_to_fold WHERE chat = ? AND streamed = 0 \
         ORDER BY seq",
    )?;
    query.query_map([chat.as_str()], parse)?.collect()
}

pub(crate) fn history(db: &Connection, chat: &ChatId) -> Result<Option<History>> {
    outline(db, chat).map(History::fold)
}

fn parse(row: &rusqlite::Row) -> Result<Record> {
    Record::parse(row.get_ref(0)?.as_str()?).map_err(unreadable)
}

pub(crate) fn copy_log(db: &Connection, from: &ChatId, to: &ChatId, through: Tip) -> Result<()> {
    let sql = "INSERT INTO records SELECT ?, seq, streamed, hash, line FROM records WHERE chat = \
               ? AND seq <= ?";
    db.execute(sql, params![to.as_str(), from.as_str(), through.seq as i64]).map(drop)
}

pub(crate) fn delete_after(db: &Connection, chat: &ChatId, after: Seq) -> Result<()> {
    let sql = "DELETE FROM records WHERE chat = ? AND seq > ?";
    db.execute(sql, params![chat.as_str(), after as i64])?;
    super::search::forget(db, chat)
}
