//! Which of Codex's files make up a thread.
//!
//! A thread begins in `rollout-<time>-<thread>.jsonl`. Editing an earlier prompt goes on in
//! `rollout-<time>-<thread>_<rollout>.jsonl`, and a fork in a new thread's file. Each such file
//! names the rollout that it continues, and up to which byte. Any of them may end in `.zst`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::{home, setting};
use crate::env::{self, Env};
use crate::profile::{children, file_name, text};
use crate::signal::entries;

pub(super) const STATE: &str = "state_";
const DATABASE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Rollout {
    pub path: PathBuf,
    /// From `sessions/`, as it is when not compressed.
    pub name: String,
    pub thread: String,
    id: String,
}

impl Rollout {
    pub(super) fn at(path: PathBuf) -> Option<Rollout> {
        let file = file_name(&path).trim_end_matches(".zst");
        let stem = file.strip_prefix("rollout-")?.strip_suffix(".jsonl")?;
        let (time, ids) = stem.split_at_checked("YYYY-MM-DDThh-mm-ss-".len())?;
        let (thread, id) = ids.split_once('_').unwrap_or((ids, ids));
        let day = time.split_once('T')?.0.replace('-', "/");
        let dated = day.split('/').all(|part| part.parse::<u16>().is_ok());
        let name = format!("{day}/{file}");
        let thread = thread.into();
        let id = id.into();
        dated.then_some(Rollout { path, name, thread, id })
    }

    /// The thread that spawned it as a subagent. A move's pause must not read every header again.
    fn parent(&self) -> Option<String> {
        static KNOWN: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().ok()?;
        if !known.contains_key(&self.name) {
            let (header, _) = entries(&self.path, 0).next()?;
            let spawn = &header["payload"]["source"]["subagent"]["thread_spawn"];
            known.insert(self.name.clone(), text(&spawn["parent_thread_id"]));
        }
        known[&self.name].clone()
    }

    /// The id of the rollout that this one continues, and how many of its bytes count.
    fn base(&self) -> Option<(String, u64)> {
        let (header, _) = entries(&self.path, 0).next()?;
        let base = &header["payload"]["history_base"];
        Some((base["thread_id"].as_str()?.into(), base["end_byte_offset"].as_u64()?))
    }
}

pub(super) fn sessions(env: &Env) -> PathBuf {
    home(env).join("sessions")
}

pub(super) fn all(env: &Env) -> Vec<Rollout> {
    let files = children(&sessions(env))
        .flat_map(|year| children(&year))
        .flat_map(|month| children(&month))
        .flat_map(|day| children(&day));
    let mut all: Vec<Rollout> = files.filter_map(Rollout::at).collect();
    // A plain file sorts before its compressed twin, and is the one that Codex reads.
    all.sort_by(|a, b| a.path.cmp(&b.path));
    all.dedup_by(|a, b| a.name == b.name);
    all
}

/// The thread's rollouts from the first on, each with the number of its bytes that count.
pub(super) fn chain(env: &Env, thread: &str) -> Vec<(Rollout, u64)> {
    chain_among(all(env), env, thread)
}

/// Those of the threads that it has spawned, at any depth, and then its own.
pub(super) fn with_subagents(env: &Env, thread: &str) -> Vec<Rollout> {
    let all = all(env);
    let mut family = vec![thread];
    // Thread ids grow with time, so a parent is met before its children.
    let mut later: Vec<&Rollout> = all.iter().filter(|one| one.thread.as_str() > thread).collect();
    later.sort_by_key(|one| &one.thread);
    for one in later {
        if !family.contains(&&*one.thread)
            && one.parent().is_some_and(|parent| family.contains(&&*parent))
        {
            family.push(&one.thread);
        }
    }
    let mut files: Vec<Rollout> = Vec::new();
    for (rollout, _) in family.iter().rev().flat_map(|thread| chain_among(all.clone(), env, thread))
    {
        files.retain(|known| known.name != rollout.name);
        files.push(rollout);
    }
    files
}

fn chain_among(mut others: Vec<Rollout>, env: &Env, thread: &str) -> Vec<(Rollout, u64)> {
    let own: Vec<Rollout> = others.iter().filter(|one| one.thread == thread).cloned().collect();
    let selected = (own.len() > 1).then(|| selected_name(env, thread)).flatten();
    let selected = own.iter().find(|one| Some(&one.name) == selected.as_ref());
    let Some(current) = selected.or_else(|| newest(&own)) else { return Vec::new() };

    others.extend(children(&home(env).join("archived_sessions")).filter_map(Rollout::at));
    let mut chain = vec![(current.clone(), u64::MAX)];
    while let Some((id, end)) = chain[0].0.base()
        && let Some(at) = others.iter().position(|one| one.id == id)
    {
        chain.insert(0, (others.remove(at), end));
    }
    chain
}

/// Of those that no other continues. Their ids grow with time.
pub(super) fn newest(own: &[Rollout]) -> Option<&Rollout> {
    if let [only] = own {
        return Some(only);
    }
    let continued: Vec<String> = own.iter().filter_map(|one| Some(one.base()?.0)).collect();
    own.iter().filter(|one| !continued.contains(&one.id)).max_by_key(|one| &one.id)
}

fn selected_name(env: &Env, thread: &str) -> Option<String> {
    let query = "SELECT rollout_path FROM threads WHERE id = ?1";
    let path: String =
        open(&database(env, STATE)?).ok()?.query_row(query, [thread], |row| row.get(0)).ok()?;
    Some(Rollout::at(path.into())?.name)
}

/// Codex's database says which rollout a thread is in, and would go on naming an abandoned one.
pub(super) fn select(env: &Env, rollout: &Rollout) -> rusqlite::Result<()> {
    let stale = selected_name(env, &rollout.thread).is_some_and(|name| name != rollout.name);
    let Some(database) = database(env, STATE).filter(|_| stale) else { return Ok(()) };
    let change = "UPDATE threads SET rollout_path = ?1 WHERE id = ?2";
    open(&database)?.execute(change, [&*rollout.path.to_string_lossy(), &rollout.thread]).map(drop)
}

pub(super) fn database_folder(env: &Env) -> PathBuf {
    let chosen = setting(env, "sqlite_home").or(env.get("CODEX_SQLITE_HOME").cloned());
    chosen.map_or_else(|| home(env), |path| env::expand(&path, env))
}

/// The `<stem><version>.sqlite` of the highest version.
pub(super) fn database(env: &Env, stem: &str) -> Option<PathBuf> {
    let versioned = children(&database_folder(env)).filter_map(|path| {
        let version = file_name(&path).strip_prefix(stem)?.strip_suffix(".sqlite")?;
        Some((version.parse::<u32>().ok()?, path))
    });
    versioned.max().map(|(_, path)| path)
}

pub(super) fn open(path: &Path) -> rusqlite::Result<Connection> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database.busy_timeout(DATABASE_WAIT).map(|()| database)
}
