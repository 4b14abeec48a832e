//! Our own copy of an agent's session files. It is what a move carries, and it outlasts an agent's
//! own clean-up of old sessions. Everything here blocks.

mod content;
mod merge;
mod side_files;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
pub use content::Content;
use serde::{Deserialize, Serialize};
pub(crate) use side_files::SideFolder;
use side_files::SideFolders;
pub use side_files::{is_memory, is_side_file};
use tote_core::{PromptId, SessionId};

use crate::{Agent, Place};

const DISPLACED: &str = "displaced";

const TORN: &str = ".torn";
const MARK: &str = ".last-prompt";

/// The session's files as they were before a prompt.
#[derive(Serialize, Deserialize)]
struct Mark {
    prompt: PromptId,
    lengths: std::collections::BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub struct Vault(PathBuf);

impl Vault {
    pub fn new(dir: PathBuf) -> Vault {
        Vault(dir)
    }

    /// Where the file that agents' profiles call `name` is kept. `None` if the name leads outside.
    pub fn path(&self, session: &SessionId, name: &str) -> Option<PathBuf> {
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        (inside && !name.is_empty()).then(|| self.0.join(session.as_str()).join(name))
    }

    pub fn files(&self, session: &SessionId) -> Vec<(String, PathBuf)> {
        files_below(&self.0.join(session.as_str()))
    }

    /// Runs `change`, which may fail half way. Until one succeeds, the vault counts as torn.
    pub fn change<E>(&self, change: impl FnOnce() -> Result<(), E>) -> io::Result<Result<(), E>> {
        fs::create_dir_all(&self.0)?;
        File::create(self.0.join(TORN))?;
        let outcome = change();
        if outcome.is_ok() {
            fs::remove_file(self.0.join(TORN))?;
        }
        Ok(outcome)
    }

    pub fn is_torn(&self) -> bool {
        self.0.join(TORN).exists()
    }

    /// Without its side files.
    pub fn own_files(&self, session: &SessionId) -> Vec<(String, PathBuf)> {
        self.files(session).into_iter().filter(|(name, _)| !is_side_file(name)).collect()
    }

    /// Where the files that other chats edit too are kept as the chat last had them here.
    fn bases(&self) -> PathBuf {
        self.0.join(".bases")
    }

    fn write(&self, session: &SessionId, name: &str, content: &Content) -> io::Result<()> {
        content.write_to(&self.path(session, name).ok_or(io::ErrorKind::InvalidFilename)?)
    }

    fn side_folders(&self, agent: &Agent, place: Place) -> SideFolders {
        let mut side_folders = agent.profile().side_folders(place);
        side_folders.push(SideFolder::own("attachments", self.attachments()));
        SideFolders::of(self, side_folders, place)
    }

    /// For the files that prompts bring. They last as long as the chat.
    pub fn attachments(&self) -> PathBuf {
        self.0.join(".attachments")
    }

    /// How the paths of the session's side folders began elsewhere, and how they begin here.
    pub fn new_places(&self, agent: &Agent, place: Place) -> Vec<(String, String)> {
        self.side_folders(agent, place).new_places()
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn copy_to(&self, other: &Vault) -> io::Result<()> {
        files_below(&self.0)
            .into_iter()
            .try_for_each(|(name, path)| Content::verbatim(path).write_to(&other.0.join(name)))
    }

    /// Keeps a session's files under a new id, so that two chats never share one. None for an agent
    /// whose files are not known to survive that.
    pub fn save_as_new(
        &self,
        agent: &Agent,
        old: &SessionId,
        files: Vec<(String, impl Into<Content>)>,
    ) -> io::Result<Option<SessionId>> {
        if files.is_empty() || !agent.is_verified() || uuid::Uuid::try_parse(old.as_str()).is_err()
        {
            return Ok(None);
        }
        let random = || uuid::Uuid::new_v4().to_string();
        let new: SessionId = random().parse().map_err(io::Error::other)?;
        // Codex gives a thread's later files an id each, after the thread's.
        let later =
            files.iter().filter_map(|(name, _)| name.split_once(&format!("{old}_"))?.1.get(..36));
        let renewed = later.map(|id| (id.to_owned(), random()));
        let ids: Vec<_> = renewed.chain([(old.to_string(), new.to_string())]).collect();
        for (name, content) in files.into_iter().filter(|(name, _)| !is_memory(name)) {
            let name = ids.iter().fold(name, |name, (old, new)| name.replace(old, new));
            self.write(&new, &name, &content.into().replacing(ids.clone()))?;
        }
        Ok(Some(new))
    }

    /// Brings our copy up to date with the agent's.
    pub fn save(&self, agent: &Agent, place: Place) -> io::Result<()> {
        let side_folders = self.side_folders(agent, place);
        let mut names = Vec::new();
        agent.profile().export(place, &mut |name, content| {
            names.push(name.to_owned());
            self.write(place.session, name, &side_folders.for_our_copy(name, content))
        })?;
        self.save_side_files(&side_folders, agent, place, names)
    }

    /// `names` are those of the session's own files, which have been saved.
    fn save_side_files(
        &self,
        side_folders: &SideFolders,
        agent: &Agent,
        place: Place,
        mut names: Vec<String>,
    ) -> io::Result<()> {
        if !names.is_empty() {
            names.extend(side_folders.save(self, agent, place)?);
        }
        self.keep_only(place.session, &names).map(drop)
    }

    /// A database's old journal must not be found beside its newer self. With no names the agent
    /// has deleted the session, and our copy stays. Returns whether any of its own files went.
    pub fn keep_only(&self, session: &SessionId, names: &[String]) -> io::Result<bool> {
        let mut stale = self
            .files(session)
            .into_iter()
            .filter(|(name, _)| !names.is_empty() && !names.contains(name));
        stale.try_fold(false, |own_went, (name, path)| {
            fs::remove_file(path).map(|()| own_went || !is_side_file(&name))
        })
    }

    /// [`Vault::save`] at the cost of what has been added since the last one. False if it takes
    /// more.
    pub fn save_additions(&self, agent: &Agent, place: Place) -> bool {
        let pair = |(name, native): &(String, PathBuf)| {
            self.path(place.session, name).is_some_and(|copy| append_rest(native, &copy).is_ok())
        };
        let files = agent.session_files(place);
        let side_folders = self.side_folders(agent, place);
        let names = files.iter().map(|(name, _)| name.clone()).collect();
        agent.profile().is_verbatim()
            && side_folders.are_spelled_alike()
            && files.len() == self.own_files(place.session).len()
            && files.iter().all(pair)
            && self.save_side_files(&side_folders, agent, place, names).is_ok()
    }

    /// The same for [`Vault::restore`].
    pub fn restore_additions(&self, agent: &Agent, place: Place) -> bool {
        let pair = |(name, copy): &(String, PathBuf)| {
            agent
                .profile()
                .session_path(place, name)
                .is_some_and(|native| append_rest(copy, &native).is_ok())
        };
        agent.profile().is_verbatim()
            && self.side_folders(agent, place).are_spelled_alike()
            && self.own_files(place.session).iter().all(pair)
    }

    /// Puts the session's own files where the agent will look for them, and only there.
    pub fn restore(&self, agent: &Agent, place: Place) -> io::Result<()> {
        let files = self.own_files(place.session);
        let side_folders = self.side_folders(agent, place);
        for (name, path) in &files {
            let content = side_folders.for_the_agent(name, Content::verbatim(path.clone()));
            agent.profile().import(place, name, &content)?;
        }
        let names: Vec<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
        agent.profile().finish_import(place, &names)?;
        let is_stale = |name: &String| {
            agent.profile().is_verbatim()
                && !files.is_empty()
                && !files.iter().any(|(ours, _)| ours == name)
        };
        agent
            .session_files(place)
            .iter()
            .filter(|(name, _)| is_stale(name))
            .try_for_each(|(_, path)| displace(path))
    }

    /// Other chats read some of these, so they wait until the chat is here.
    pub fn restore_side_files(&self, agent: &Agent, place: Place) -> io::Result<()> {
        self.side_folders(agent, place).restore(self, agent, place)
    }

    /// Makes sure that the agent will find its session, which it may have deleted as old.
    pub fn prepare_resume(&self, agent: &Agent, place: Place) -> io::Result<()> {
        if agent.session_files(place).is_empty() {
            self.restore(agent, place)?;
            self.restore_side_files(agent, place)?;
        } else if agent.profile().needs_import_to_resume() {
            self.save(agent, place)?;
            self.restore(agent, place)?;
        }
        agent.profile().before_resume(place)
    }

    /// Notes how long the session's files are as a prompt goes in, for [`Vault::has_prompt`].
    pub fn mark_prompt(&self, agent: &Agent, place: Place, prompt: &PromptId) -> io::Result<()> {
        let files = agent.session_files(place).into_iter();
        let lengths =
            files.filter_map(|(name, path)| Some((name, path.metadata().ok()?.len()))).collect();
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join(MARK), serde_json::to_vec(&Mark { prompt: prompt.clone(), lengths })?)
    }

    /// Whether the session has gained `text` since that prompt was sent. Earlier ones may read the
    /// same.
    pub fn has_prompt(&self, agent: &Agent, place: Place, prompt: &PromptId, text: &str) -> bool {
        let files = agent.session_files(place);
        // Store 1 has no mark, and an agent with a database has no files to measure.
        let Ok(mark) = fs::read(self.0.join(MARK)) else {
            return self.mentions(place.session, text);
        };
        let Some(mark) =
            serde_json::from_slice::<Mark>(&mark).ok().filter(|mark| mark.prompt == *prompt)
        else {
            return false;
        };
        if files.is_empty() {
            return self.mentions(place.session, text);
        }
        files.into_iter().any(|(name, path)| {
            let before = mark.lengths.get(&name).copied().unwrap_or(0);
            holds(&Content::after(path, before), text)
        })
    }

    /// Whether our copy of the session holds the start of `text` anywhere.
    pub fn mentions(&self, session: &SessionId, text: &str) -> bool {
        self.own_files(session).into_iter().any(|(_, path)| holds(&Content::verbatim(path), text))
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Looks for the start of `text`, as JSON would spell it.
fn holds(content: &Content, text: &str) -> bool {
    let start: String = text.trim().chars().take(200).collect();
    let quoted = serde_json::Value::from(start).to_string();
    let mut pieces = content.pieces().into_iter().flatten().map_while(Result::ok);
    pieces.any(|piece| piece.contains_str(&quoted[1..quoted.len() - 1]))
}

/// Regular files, each with its path from `dir`.
pub(crate) fn files_below(dir: &Path) -> Vec<(String, PathBuf)> {
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten().filter(|e| {
        e.file_type().is_file() && e.path().extension().is_none_or(|end| end != DISPLACED)
    });
    entries
        .filter_map(|e| {
            Some((e.path().strip_prefix(dir).ok()?.to_str()?.to_owned(), e.into_path()))
        })
        .collect()
}

/// Writes into an agent's store. If the user went on with the session outside tote while the chat
/// was away, their version is kept beside it.
pub(crate) fn write_native(path: &Path, content: &Content) -> io::Result<()> {
    if let Ok(old) = File::open(path)
        && !content.starts_with(old)?
    {
        displace(path)?;
    }
    content.write_to(path)
}

/// Out of the agent's sight, under a name that nothing has had.
pub(crate) fn displace(path: &Path) -> io::Result<()> {
    fs::rename(
        path,
        path.with_added_extension(format!("{}.{DISPLACED}", crate::ports::request_id())),
    )
}

/// Extends a copy that was equal to `from` a moment ago. Only JSON Lines files are taken to grow at
/// the end alone, and only while the copy's end still matches; any other must be equal in full.
fn append_rest(from: &Path, to: &Path) -> io::Result<()> {
    const SEAM_BYTES: u64 = 16 << 10;
    let mut source = File::open(from)?;
    let mut copy = OpenOptions::new().read(true).append(true).open(to)?;
    let length = copy.metadata()?.len();
    if ![from, to].iter().any(|path| path.extension().is_some_and(|end| end == "jsonl")) {
        let is_extended = Content::verbatim(from.into()).starts_with(&copy)?;
        is_extended.then_some(()).ok_or(io::ErrorKind::InvalidData)?;
    }
    let seam = length.min(SEAM_BYTES);
    let [mut theirs, mut ours] = [(); 2].map(|()| vec![0; seam as usize]);
    source.seek(SeekFrom::Start(length - seam))?;
    source.read_exact(&mut theirs)?;
    copy.read_exact_at(&mut ours, length - seam)?;
    if theirs != ours {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if io::copy(&mut source, &mut copy)? > 0 { copy.sync_data() } else { Ok(()) }
}
