//! What Codex keeps about a thread in its databases and not in its rollouts: its goal, and which
//! threads are its subagents.

use rusqlite::types::Value as Cell;
use rusqlite::{Connection, params_from_iter};
use serde_json::{Map, Value};

use super::rollouts::{self, STATE};
use crate::Place;
use crate::rules::{fields, items};

struct Table {
    database: &'static str,
    name: &'static str,
    /// The column that names the thread.
    thread: &'static str,
}

const TABLES: [Table; 2] = [
    Table { database: "goals_", name: "thread_goals", thread: "thread_id" },
    Table { database: STATE, name: "thread_spawn_edges", thread: "parent_thread_id" },
];

impl Table {
    /// None until Codex has made it.
    fn open(&self, place: Place) -> rusqlite::Result<Option<Connection>> {
        let Some(path) = rollouts::database(place.env, self.database) else { return Ok(None) };
        let database = rollouts::open(&path)?;
        Ok(database.table_exists(None, self.name)?.then_some(database))
    }

    fn rows_of(&self, database: &Connection, thread: &str) -> rusqlite::Result<Vec<Value>> {
        let mut query =
            database.prepare(&format!("SELECT * FROM {} WHERE {} = ?1", self.name, self.thread))?;
        let columns: Vec<String> = query.column_names().map(String::from).collect();
        let read = |row: &rusqlite::Row| {
            let cell = |(at, column): (usize, &String)| Ok((column.clone(), to_json(row.get(at)?)));
            columns
                .iter()
                .enumerate()
                .map(cell)
                .collect::<rusqlite::Result<Map<_, _>>>()
                .map(Value::from)
        };
        query.query_map([thread], read)?.collect()
    }

    /// The row comes from another machine, whose Codex may have other columns.
    fn insert(&self, database: &Connection, row: &Value) -> rusqlite::Result<()> {
        let is_known = |column: &str| database.column_exists(None, self.name, column) == Ok(true);
        let (columns, cells): (Vec<&str>, Vec<Cell>) = fields(row)
            .filter(|(column, _)| is_known(column))
            .map(|(column, value)| (&**column, to_cell(value)))
            .unzip();
        let marks = vec!["?"; cells.len()].join(", ");
        let change = format!(
            "INSERT OR REPLACE INTO {} ({}) VALUES ({marks})",
            self.name,
            columns.join(", ")
        );
        database.execute(&change, params_from_iter(cells)).map(drop)
    }
}

fn to_json(cell: Cell) -> Value {
    match cell {
        Cell::Integer(number) => number.into(),
        Cell::Real(number) => number.into(),
        Cell::Text(text) => text.into(),
        Cell::Null | Cell::Blob(_) => Value::Null,
    }
}

fn to_cell(value: &Value) -> Cell {
    let number = || value.as_i64().map(Cell::from).or(value.as_f64().map(Cell::from));
    value.as_str().map(|text| Cell::Text(text.into())).or_else(number).unwrap_or(Cell::Null)
}

fn threads(place: Place) -> Vec<String> {
    let family = rollouts::with_subagents(place.env, place.session.as_str());
    let own = family.into_iter().map(|rollout| rollout.thread);
    // Not the thread that it was forked from.
    let mut threads: Vec<String> =
        own.filter(|thread| thread.as_str() >= place.session.as_str()).collect();
    threads.dedup();
    threads
}

/// By table.
pub(super) fn read(place: Place) -> rusqlite::Result<Option<Value>> {
    let threads = threads(place);
    let mut all = Map::new();
    for table in &TABLES {
        let Some(database) = table.open(place)? else { continue };
        let rows: Vec<_> = threads
            .iter()
            .map(|thread| table.rows_of(&database, thread))
            .collect::<Result<_, _>>()?;
        all.extend(
            Some(rows.concat())
                .filter(|rows| !rows.is_empty())
                .map(|rows| (table.name.into(), rows.into())),
        );
    }
    Ok((!all.is_empty()).then(|| all.into()))
}

pub(super) fn restore(place: Place, all: &Value) -> Result<(), String> {
    let threads = threads(place);
    for table in &TABLES {
        let rows: Vec<&Value> = items(&all[table.name]).collect();
        let replace = |mut database: Connection| {
            let change = database.transaction()?;
            for thread in &threads {
                change.execute(
                    &format!("DELETE FROM {} WHERE {} = ?1", table.name, table.thread),
                    [thread],
                )?;
                let mut own = rows.iter().filter(|row| row[table.thread] == **thread);
                own.try_for_each(|row| table.insert(&change, row))?;
            }
            change.commit()
        };
        match table.open(place).and_then(|database| database.map(replace).transpose()) {
            Ok(None) if !rows.is_empty() => {
                return Err(format!("Codex has no table {} here", table.name));
            }
            Ok(_) => {}
            Err(cause) => return Err(format!("{}: {cause}", table.name)),
        }
    }
    Ok(())
}
