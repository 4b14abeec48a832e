//! The sending end: rounds of a folder, a session and a log, and of each only what is new.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tote_agents::{Stamps, Vault};
use tote_core::{Seq, TransferId};
use tote_folder::{Records, Round};
use tote_link::{Packed, Stream};

use crate::error::{Error, Result};
use crate::messages::{Chunk, Held, Piece, SessionFile, SessionPiece};
use crate::packer::{CHUNK_BYTES, Packer};
use crate::session::{self, Saved, Session};
use crate::tracker::{Folder, Tracker};
use crate::{blocking, lock};

/// So many chunks are packed ahead of the link.
const CHUNKS_AHEAD: usize = 16;

#[derive(Clone, PartialEq)]
pub enum RoundKind {
    /// The agent works, and another round will follow.
    Ahead,
    /// The agent is gone, so its files hold still.
    Last,
    /// The receiver applies it at once. If the folder has changed, it goes on record under this id.
    Checkpoint(TransferId),
}

/// How far the receiver has one chat. It is of no use after a round has failed.
#[derive(Clone)]
pub struct ChatFeed(Arc<Mutex<ChatSent>>);

struct ChatSent {
    vault: Vault,
    session: Vec<SessionFile>,
    log: Option<LogFeed>,
    has_had_a_round: bool,
}

pub struct LogFeed {
    /// The receiver's log ends here.
    pub sent: Seq,
    pub read: Box<ReadPage>,
}

/// Gives the records after one, up to about so many bytes. It may block.
type ReadPage = dyn Fn(Seq, usize) -> tote_rpc::Result<Vec<String>> + Send;

/// What a round has held.
#[derive(Default)]
pub struct Sent {
    pub folder: Round,
    pub has_new_snapshot: bool,
    /// Only for a checkpoint: the session as it was before it was read.
    pub session: Stamps,
}

/// What the first round will hold.
#[derive(Default)]
pub struct Measure {
    pub folder: Round,
    pub history_bytes: u64,
}

/// What has become of a checkpoint.
#[derive(
    Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Applied,
    Refused,
    Unknown,
}

pub struct Sender {
    stream: Stream,
    tracker: Tracker,
    /// None if the files stay.
    records: Option<Records>,
    /// Every thread that reads the folder has it too.
    claim: Arc<dyn Send + Sync>,
    round: Option<(mpsc::Receiver<Chunk>, JoinHandle<Result<Sent>>)>,
}

impl ChatFeed {
    pub fn new(vault: Vault, held: Vec<SessionFile>, log: Option<LogFeed>) -> ChatFeed {
        let sent = ChatSent { vault, session: held, log, has_had_a_round: false };
        ChatFeed(Arc::new(Mutex::new(sent)))
    }

    pub fn session_bytes_held(&self) -> u64 {
        lock(&self.0).session.iter().map(|file| file.length).sum()
    }
}

impl Sender {
    /// `claim` is kept for as long as anything of this sender's may touch the folder.
    pub fn new(stream: Stream, tracker: Tracker, claim: impl Send + Sync + 'static) -> Sender {
        Sender { stream, tracker, records: None, claim: Arc::new(claim), round: None }
    }

    /// Hears what the receiver has of the folder, and returns what it has of a session. With no
    /// folder, it hears only the latter.
    pub async fn meet(&mut self, folder: Option<Folder>) -> Result<Vec<SessionFile>> {
        let held: Packed = tote_link::receive(&mut self.stream).await?;
        if let Some(folder) = &folder {
            self.records = Some(folder.records.clone());
        }
        self.in_thread(move |tracker| {
            let held: Held = held.open()?;
            if let Some(folder) = folder {
                tracker.begin(&folder, held.folder)?;
            }
            Ok(held.session)
        })
        .await?
    }

    pub async fn measure(&mut self) -> Result<Measure> {
        if self.records.is_none() {
            return Ok(Measure::default());
        }
        self.in_thread(|tracker| {
            tracker.change(|folder| {
                Ok(Measure { folder: folder.measure()?, history_bytes: folder.history_bytes()? })
            })
        })
        .await?
    }

    /// Begins to pack a round. With no chat, it holds only the folder.
    pub fn start(&mut self, kind: RoundKind, chat: Option<ChatFeed>, session: Option<Session>) {
        let (out, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let has_folder = self.records.is_some();
        let packing = self.in_thread(move |tracker| {
            let tracker = has_folder.then_some(tracker);
            let mut chat = chat.as_ref().map(|chat| lock(&chat.0));
            pack(Packer::new(out), &kind, tracker, chat.as_deref_mut(), session)
        });
        self.round = Some((chunks, packing));
    }

    /// Sends the round's next chunk. After the last, it says what the round has held.
    /// `count` is told the chunk's size before the link has taken it.
    pub async fn send_chunk(&mut self, count: impl Fn(u64)) -> Result<Option<Sent>> {
        let (chunks, _) = self.round.as_mut().ok_or(Error::Closed)?;
        if let Some(chunk) = chunks.recv().await {
            count(chunk.pieces.bytes());
            tote_link::send(&mut self.stream, &chunk).await?;
            if !chunk.is_last {
                return Ok(None);
            }
        }
        let (_, packing) = self.round.take().ok_or(Error::Closed)?;
        packing.await?.map(Some)
    }

    pub async fn send_rest(&mut self, count: impl Fn(u64)) -> Result<Sent> {
        loop {
            if let Some(sent) = self.send_chunk(&count).await? {
                return Ok(sent);
            }
        }
    }

    /// Puts the folder, as it has been sent so far, on record.
    pub async fn put_on_record(&mut self, snapshot: TransferId) -> Result<()> {
        let record = move |tracker: &Tracker| {
            tracker.change(|folder| Ok(folder.checkpoint(snapshot.as_str())?)).map(drop)
        };
        self.in_thread(record).await?
    }

    /// A snapshot that the receiver has applied replaces the earlier ones of its series, and one
    /// that it has refused is no base. If nobody knows, all stay.
    pub async fn conclude(&mut self, snapshot: TransferId, verdict: Verdict) -> Result<()> {
        if let Some((chunks, packing)) = self.round.take() {
            drop(chunks);
            let _ = packing.await;
        }
        let Some(records) = self.records.clone() else { return Ok(()) };
        blocking(move || match verdict {
            Verdict::Applied => {
                records.drop_checkpoints_before(snapshot.as_str())?;
                Ok(records.mark_as_delivered()?)
            }
            Verdict::Refused => Ok(records.withdraw(snapshot.as_str())?),
            Verdict::Unknown => Ok(()),
        })
        .await
    }

    fn in_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tracker) -> Result<T> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let tracker = self.tracker.clone();
        let claim = self.claim.clone();
        tokio::task::spawn_blocking(move || {
            let _claim = claim;
            work(&tracker)
        })
    }
}

fn pack(
    mut packer: Packer,
    kind: &RoundKind,
    tracker: Option<&Tracker>,
    chat: Option<&mut ChatSent>,
    session: Option<Session>,
) -> Result<Sent> {
    let Some(chat) = chat else {
        let sent = pack_folder(&mut packer, kind, tracker)?;
        return packer.end_round().map(|()| sent);
    };
    // A session that has to be exported is too slow to be worth a second round before the pause.
    let is_optional = *kind == RoundKind::Ahead && chat.has_had_a_round;
    let session = session.filter(|session| !is_optional || session.agent.takes_session_early());
    chat.has_had_a_round = true;

    let vault = &chat.vault;
    let held = &chat.session;
    let save = |session: &Session| match kind {
        // While the agent runs, a file may go between listing it and reading it.
        RoundKind::Ahead => session.save(vault).or(Ok(Saved::Whole)),
        RoundKind::Last => session.save_in_pause(vault, held),
        RoundKind::Checkpoint(_) => session.save(vault),
    };
    let save = || session.as_ref().map(save).transpose();
    let (saved, sent) = match kind {
        // The session first, so that the folder has every edit that the agent remembers.
        RoundKind::Checkpoint(_) => {
            let stamps = session.as_ref().map(Session::stamps).unwrap_or_default();
            let saved = save()?;
            (saved, Sent { session: stamps, ..pack_folder(&mut packer, kind, tracker)? })
        }
        RoundKind::Ahead | RoundKind::Last => std::thread::scope(|scope| {
            let saving = scope.spawn(save);
            let sent = pack_folder(&mut packer, kind, tracker)?;
            Ok::<_, Error>((saving.join().map_err(|_| Error::Closed)??, sent))
        })?,
    };
    if let Some((Session { id, .. }, saved)) = session.zip(saved) {
        session::send(&mut packer, &chat.vault, &id, &mut chat.session, saved)?;
    } else if *kind == RoundKind::Last {
        packer.push(Piece::Session(SessionPiece::End(None)))?;
    }
    if let Some(log) = &mut chat.log {
        pack_log(&mut packer, kind, log)?;
    }
    packer.end_round().map(|()| sent)
}

fn pack_folder(packer: &mut Packer, kind: &RoundKind, tracker: Option<&Tracker>) -> Result<Sent> {
    let Some(tracker) = tracker else { return Ok(Sent::default()) };
    let sent = tracker.change(|folder| {
        let mut sink =
            |part| packer.push(Piece::Folder(part)).map_err(|_| tote_folder::Error::Abandoned);
        let round = folder.round(&mut sink)?;
        let has_new_snapshot = match kind {
            RoundKind::Checkpoint(snapshot) => folder.checkpoint(snapshot.as_str())?,
            RoundKind::Ahead | RoundKind::Last => false,
        };
        Ok(Sent { folder: round, has_new_snapshot, ..Sent::default() })
    })?;
    if let RoundKind::Checkpoint(snapshot) = kind
        && sent.has_new_snapshot
    {
        packer.push(Piece::Snapshot(snapshot.clone()))?;
    }
    Ok(sent)
}

fn pack_log(packer: &mut Packer, kind: &RoundKind, log: &mut LogFeed) -> Result<()> {
    loop {
        let lines = (log.read)(log.sent, CHUNK_BYTES)?;
        // A log that is still growing is followed no further than a page that fills no chunk.
        let is_full = lines.iter().map(String::len).sum::<usize>() > CHUNK_BYTES / 2;
        let is_enough = lines.is_empty() || (*kind != RoundKind::Last && !is_full);
        log.sent += lines.len() as Seq;
        packer.push(Piece::Records(lines))?;
        if is_enough {
            return Ok(());
        }
    }
}
