//! The receiving end: it stages rounds, and applies nothing until it is told to.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tote_agents::Vault;
use tote_core::TransferId;
use tote_folder::{Incoming, Review};
use tote_link::{Packed, Stream};

use crate::error::{Error, Result};
use crate::messages::{Chunk, Held, Piece, SessionPiece};
use crate::session::{self, Spool, Tally};
use crate::{blocking, lock};

const MAX_LOG_BYTES: u64 = 16 << 30;
/// While the folder stays the same, looking for damage rests this many times as long as it takes.
const REST_FACTOR: u32 = 100;
const MAX_REST: Duration = Duration::from_secs(15);
/// A look that takes longer rests while the folder changes too, since a turn's end waits for it.
const SLOW_LOOK: Duration = Duration::from_millis(200);

/// Where a round's session and log go.
#[derive(Clone)]
pub enum Destination {
    /// Nothing can run the chat from this vault until a seal comes, so a session goes straight in,
    /// and what has come of it serves the next attempt.
    Arrival(Vault),
    /// A session waits in this folder for [`Staged::apply_checkpoint`]. No log may come.
    Checkpoint { scratch: PathBuf },
}

pub struct Receiver {
    /// It stays open until the receiver is dropped, so that a sender hears why its round has failed
    /// and not only that its stream has ended.
    stream: tokio::sync::Mutex<Stream>,
    staged: Arc<Mutex<Staged>>,
    is_stopped: watch::Sender<bool>,
}

/// What has come so far.
#[derive(Default)]
pub struct Staged {
    /// None if the files stay.
    pub folder: Option<Incoming>,
    /// The latest chunk has ended its round.
    pub is_whole: bool,
    is_cleared: bool,
    /// The id that the sender has given to what it has sent of the folder.
    snapshot: Option<TransferId>,
    spool: Option<Spool>,
    session: Tally,
    log_bytes: u64,
    /// When the last look for damage began, and how long it took.
    last_look: Option<(Instant, Duration)>,
    _claim: Option<Box<dyn Send>>,
}

/// What a chunk leaves to the caller.
#[derive(Default)]
pub struct Taken {
    pub is_last: bool,
    pub records: Vec<String>,
    /// Whether there is a session, if the chunk has said.
    pub has_session: Option<bool>,
    /// The session's own files have changed in some way other than by growing.
    pub has_rewritten_session: bool,
}

impl Receiver {
    pub fn new(stream: Stream) -> Receiver {
        Receiver { stream: stream.into(), staged: Arc::default(), is_stopped: Default::default() }
    }

    /// `claim` is kept for as long as anything of this receiver's may touch the folder.
    pub fn keeping(self, claim: impl Send + 'static) -> Receiver {
        self.staged()._claim = Some(Box::new(claim));
        self
    }

    /// Says what this machine has. It begins the receiver's part, and each further chat's.
    pub async fn announce(&self, held: Held) -> Result<()> {
        let held = blocking(move || Ok(Packed::of(&held)?)).await?;
        let sending = async { Ok(tote_link::send(&mut *self.stream.lock().await, &held).await?) };
        self.unless_stopped(sending).await
    }

    /// It blocks while a chunk is being staged, or a checkpoint applied.
    pub fn staged(&self) -> MutexGuard<'_, Staged> {
        lock(&self.staged)
    }

    /// After a failure, no more is taken.
    pub async fn take_chunk(&self, destination: Destination) -> Result<Taken> {
        let taking = async {
            let mut stream = self.stream.lock().await;
            let reading = async { Ok(tote_link::receive::<Chunk>(&mut *stream).await?) };
            let chunk = self.unless_stopped(reading).await?;
            let staged = self.staged.clone();
            blocking(move || lock(&staged).take(&chunk, &destination)).await
        };
        taking.await.inspect_err(|_| self.stop())
    }

    /// Stages a whole checkpoint.
    pub async fn take_checkpoint(&self, scratch: PathBuf) -> Result<()> {
        let destination = Destination::Checkpoint { scratch };
        while !self.take_chunk(destination.clone()).await?.is_last {}
        Ok(())
    }

    /// No more is taken, and whoever waits for a chunk fails.
    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    /// Stops, and lets go of the folder once the work that is under way has ended.
    pub async fn close(&self) {
        self.stop();
        let staged = self.staged.clone();
        let _ = tokio::task::spawn_blocking(move || lock(&staged).clear()).await;
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut is_stopped = self.is_stopped.subscribe();
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => Err(Error::Closed),
            outcome = work => outcome,
        }
    }
}

impl Staged {
    /// Gives it the folder that the rounds are for.
    pub fn begin(&mut self, folder: Incoming) -> Result<()> {
        if self.is_cleared {
            return Err(Error::Closed);
        }
        self.folder = Some(folder);
        Ok(())
    }

    pub fn clear(&mut self) {
        *self = Staged { is_cleared: true, ..Staged::default() };
    }

    pub fn session_bytes(&self) -> u64 {
        self.session.bytes
    }

    /// Changes the folder for good, if `approve` agrees, and then the session in `vault`. None if
    /// the folder has not changed. `state` is where folders' records are kept.
    pub fn apply_checkpoint(
        &mut self,
        state: &Path,
        vault: Option<&Vault>,
        approve: impl FnOnce(&Review) -> Result<()>,
    ) -> Result<Option<Review>> {
        self.look_for_damage()?;
        let folder = self.folder.as_mut().filter(|_| self.is_whole).ok_or(Error::Closed)?;
        let review = match self.snapshot.take() {
            Some(snapshot) => Some(folder.checkpoint(state, snapshot.as_str(), approve)?),
            None => None,
        };
        if let Some((spool, vault)) = self.spool.take().zip(vault) {
            spool.empty_into(vault)?;
        }
        self.session = Tally::default();
        Ok(review)
    }

    /// After a failure the sender meets the replica again, which mends it.
    fn look_for_damage(&mut self) -> Result<()> {
        let began = Instant::now();
        let folder = self.folder.as_ref().ok_or(Error::Closed)?;
        if let Some((at, took)) = self.last_look
            && began < at + MAX_REST.min(took * REST_FACTOR)
        {
            if self.snapshot.is_none() {
                return Ok(());
            } else if took > SLOW_LOOK {
                return Ok(folder.put_off_look()?);
            }
        }
        if !folder.is_intact()? {
            return Err(Error::Altered);
        }
        self.last_look = Some((began, began.elapsed()));
        Ok(())
    }

    fn take(&mut self, chunk: &Chunk, destination: &Destination) -> Result<Taken> {
        if self.is_cleared {
            return Err(Error::Closed);
        }
        let unacceptable = |what: &str| Error::Unacceptable(what.into());
        let mut taken = Taken { is_last: chunk.is_last, ..Taken::default() };
        self.is_whole = false;
        for piece in chunk.pieces.open::<Vec<Piece>>()? {
            match piece {
                Piece::Folder(part) => match &mut self.folder {
                    Some(folder) => folder.accept(part)?,
                    None => return Err(unacceptable("files that it had not offered")),
                },
                Piece::Session(piece) => self.take_session(&piece, destination, &mut taken)?,
                Piece::Snapshot(id) => self.snapshot = Some(id),
                Piece::Records(lines) => taken.records.extend(lines),
            }
        }
        self.log_bytes += taken.records.iter().map(|line| line.len() as u64).sum::<u64>();
        let room = match destination {
            Destination::Arrival(_) => MAX_LOG_BYTES,
            Destination::Checkpoint { .. } => 0,
        };
        if self.log_bytes > room {
            return Err(unacceptable("a log of over 16 GiB, or one in a checkpoint"));
        }
        self.is_whole = chunk.is_last;
        Ok(taken)
    }

    fn take_session(
        &mut self,
        piece: &SessionPiece,
        destination: &Destination,
        taken: &mut Taken,
    ) -> Result<()> {
        self.session.add(piece)?;
        if let SessionPiece::End(session) = piece {
            taken.has_session = Some(session.as_ref().is_some_and(|(_, names)| !names.is_empty()));
        }
        match (destination, &mut self.spool) {
            (Destination::Arrival(vault), _) => {
                taken.has_rewritten_session |= session::write(vault, piece)?;
                Ok(())
            }
            (Destination::Checkpoint { .. }, Some(spool)) => spool.add(piece),
            (Destination::Checkpoint { scratch }, none) => {
                none.insert(Spool::new(scratch)?).add(piece)
            }
        }
    }
}
