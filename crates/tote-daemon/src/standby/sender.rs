//! How a checkpoint travels. The chats of a folder share one copy of it, and take turns.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tote_agents::{Gathered, Stamps};
use tote_core::folder_use::FolderUse;
use tote_core::standby::{Outflow, QUICK_CHECKPOINT};
use tote_core::{MachineId, Seq, Settings, TransferId};
use tote_folder::Includes;
use tote_link::{Connection, alongside};
use tote_replica::{ChatFeed, Folder, RoundKind, Sender, Sent, Tracker, Verdict};
use tote_rpc::{Code, Context, Result};

use super::calls::call;
use crate::chats::{ChosenStandby, Slot};
use crate::protocol::{self, Terms};
use crate::replicas::carried::FarEnd;
use crate::replicas::claims::{Claim, folder_is_in_use};
use crate::replicas::offer::{Files, offer, programs_run, session_of, snapshot_id, travelling};
use crate::replicas::rules;
use crate::replicas::shared::Replicas;
use crate::replicas::words::{likely_missed, replica_error};
use crate::{blocking, lock, now};

/// Another chat's checkpoint that takes longer is sending something.
const TURN_WAIT: Duration = Duration::from_millis(500);

/// What sends one folder to one standby.
#[derive(Default)]
pub(super) struct FolderSender {
    /// It is taken out for each checkpoint, and put back only if that succeeds.
    copy: Mutex<Option<OpenCopy>>,
    checkpoints_begun: AtomicU64,
}

struct OpenCopy {
    far: FarEnd,
    sender: Sender,
    tracker: Tracker,
    includes: Includes,
    claim: Arc<Claim>,
}

/// One chat's share in a [`FolderSender`].
pub(super) struct ChatSender {
    pub folder: Arc<FolderSender>,
    pub outflow: Arc<std::sync::Mutex<Outflow>>,
    /// The session that its latest checkpoint had.
    session: Stamps,
    replicas: Arc<Replicas>,
    slot: Arc<Slot>,
    chosen: ChosenStandby,
    root: PathBuf,
    machine: MachineId,
    joined: Option<Joined>,
    /// As they were last read.
    rules: Option<Gathered>,
    /// They have changed since the last whole checkpoint.
    has_new_rules: bool,
    /// Those of the last whole checkpoint.
    settings: Option<Settings>,
}

struct Joined {
    copy: TransferId,
    feed: ChatFeed,
    cwd: String,
    warnings: Vec<String>,
}

/// A checkpoint that the standby has whole.
pub(super) struct Checkpoint {
    pub seq: Seq,
    pub settings: Settings,
    /// It was slow, and the folder has changed again meanwhile.
    pub is_stale: bool,
    pub calls_for_checks: bool,
    pub calls_for_setup: bool,
    pub cwd: String,
    pub warnings: Vec<String>,
    /// Warnings that come only once.
    pub news: Vec<String>,
}

impl FolderSender {
    /// Whether the standby may lack a change to the folder. If in doubt, a checkpoint finds out.
    pub(super) async fn has_changes(&self) -> bool {
        let mut turn = pin!(self.copy.lock());
        let begun = || self.checkpoints_begun.load(Ordering::Relaxed);
        loop {
            let before = begun();
            match timeout(TURN_WAIT, &mut turn).await.as_deref() {
                Ok(Some(OpenCopy { tracker, .. })) => return may_have_changed(tracker).await,
                // To take a long queue of quick checkpoints for a change would keep it long.
                Err(_) if begun() != before => {}
                Ok(None) | Err(_) => return true,
            }
        }
    }
}

async fn may_have_changed(tracker: &Tracker) -> bool {
    tracker.has_changed_in_any_way().await.unwrap_or(true)
}

impl ChatSender {
    pub(super) fn new(
        replicas: &Arc<Replicas>,
        folder: Arc<FolderSender>,
        slot: &Arc<Slot>,
        chosen: ChosenStandby,
        root: PathBuf,
        machine: MachineId,
    ) -> ChatSender {
        ChatSender {
            folder,
            outflow: Arc::default(),
            session: Stamps::default(),
            replicas: replicas.clone(),
            slot: slot.clone(),
            chosen,
            root,
            machine,
            joined: None,
            rules: None,
            has_new_rules: false,
            settings: None,
        }
    }

    /// Whether a file of the session has been written since. It does not look for new ones.
    pub(super) async fn session_has_changed(&self) -> bool {
        let stamps = self.session.clone();
        blocking(move || Ok(stamps.are_current())).await != Ok(true)
    }

    pub(super) async fn checkpoint(&mut self, standby: Connection) -> Result<Checkpoint> {
        *lock(&self.outflow) = Outflow::default();
        let folder = self.folder.clone();
        let mut turn = folder.copy.lock().await;
        folder.checkpoints_begun.fetch_add(1, Ordering::Relaxed);
        let open = turn.take();
        let claim = match &open {
            Some(copy) => copy.claim.clone(),
            None => self.claim_folder().await?,
        };
        let (copy, sent) = tokio::select! {
            biased;
            _ = claim.displaced() => return Err(folder_is_in_use()),
            sent = self.send(open, claim.clone(), standby) => sent?,
        };
        *turn = Some(copy);
        Ok(sent)
    }

    /// A copy that is open and idle is closed when something else needs the folder.
    async fn claim_folder(&self) -> Result<Arc<Claim>> {
        let claim = self.replicas.folders.claim(&self.root, FolderUse::SendingCheckpoints).await?;
        claim.on_displaced(&self.folder, async |folder| drop(folder.copy.lock().await.take()));
        Ok(Arc::new(claim))
    }

    async fn send(
        &mut self,
        open: Option<OpenCopy>,
        claim: Arc<Claim>,
        standby: Connection,
    ) -> Result<(OpenCopy, Checkpoint)> {
        let began = now();
        self.send_rules(&standby).await?;
        let here = self.slot.here.clone();
        let root = self.root.clone();
        let Folder { includes, .. } = blocking(move || travelling(&here, &root, &[])).await?;
        let still_serves =
            |copy: &OpenCopy| !copy.far.link.control.is_closed() && copy.includes == includes;
        let mut copy = match open.filter(still_serves) {
            Some(copy) => copy,
            None => self.open(standby, claim).await?,
        };
        let mut open = self.slot.open().await?;
        let seq = open.chat().last_seq();
        let settings = open.chat().history().settings.clone();
        let session = session_of(&self.slot.here, &mut open).await?;
        drop(open);
        let has_new_terms =
            self.settings.as_ref().is_some_and(|sent| self.has_new_rules || *sent != settings);
        let joined = match self.joined.take() {
            Some(joined) if joined.copy == copy.far.id && !has_new_terms => joined,
            Some(_) | None => self.join(&mut copy).await?,
        };

        let snapshot = snapshot_id("standby", self.machine.as_str());
        copy.sender.start(
            RoundKind::Checkpoint(snapshot.clone()),
            Some(joined.feed.clone()),
            session,
        );
        let written = self.write(&mut copy, seq).await;
        let verdict = match &written {
            Ok((_, sent)) if sent.has_new_snapshot => Verdict::Applied,
            Err(error) if matches!(error.code, Code::Conflict | Code::Accident) => Verdict::Refused,
            Ok(_) | Err(_) => Verdict::Unknown,
        };
        copy.sender.conclude(snapshot, verdict).await.map_err(replica_error)?;
        let (agent_settings_changed, Sent { folder, session, .. }) = written?;
        self.session = session;
        self.settings = Some(settings.clone());
        self.has_new_rules = false;

        let is_stale =
            now().since(began) > QUICK_CHECKPOINT && may_have_changed(&copy.tracker).await;
        let joined = self.joined.insert(joined);
        let sent = Checkpoint {
            seq,
            settings,
            is_stale,
            calls_for_checks: has_new_terms || agent_settings_changed,
            calls_for_setup: folder.bears_on_setup,
            cwd: joined.cwd.clone(),
            warnings: joined
                .warnings
                .iter()
                .cloned()
                .chain(likely_missed(&folder.left_behind))
                .collect(),
            news: folder.warnings,
        };
        Ok((copy, sent))
    }

    /// Returns whether they have changed.
    async fn read_rules(&mut self) -> Result<bool> {
        let earlier = self.rules.take();
        let (is_current, earlier) =
            blocking(move || Ok((earlier.as_ref().is_some_and(Gathered::is_current), earlier)))
                .await?;
        if is_current {
            self.rules = earlier;
            return Ok(false);
        }
        let now = self.rules.insert(rules::gather(&self.slot, Some(self.root.clone())).await?);
        Ok(earlier.is_none_or(|earlier| earlier.rules != now.rules))
    }

    /// Before any step whose checks they are part of.
    async fn send_rules(&mut self, standby: &Connection) -> Result<()> {
        self.has_new_rules |= self.read_rules().await?;
        match &self.rules {
            Some(gathered) if self.joined.is_none() || self.has_new_rules => {
                rules::send(&self.slot.here, &self.slot.id, &gathered.rules, &self.machine, standby)
                    .await
            }
            Some(_) | None => Ok(()),
        }
    }

    /// Also returns whether the agent's settings in the folder have changed.
    async fn write(&self, copy: &mut OpenCopy, seq: Seq) -> Result<(bool, Sent)> {
        let step = protocol::WriteCheckpoint {
            transfer_id: copy.far.id.clone(),
            chat: self.slot.id.clone(),
            seq,
            owner_sleeps: self.slot.peek(|summary| summary.replication.is_going_to_sleep),
        };
        let count = |bytes| {
            let mut outflow = lock(&self.outflow);
            outflow.bytes += bytes;
            outflow.since.get_or_insert_with(now);
        };
        let sending = async {
            let sent = copy.sender.send_rest(count).await;
            lock(&self.outflow).since = None;
            sent.map_err(replica_error)
        };
        alongside(call(&copy.far.link, &step), sending).await
    }

    async fn terms(&self, id: &TransferId, with_origin: bool) -> Result<(Terms, Folder)> {
        let files = Files { include: Vec::new(), with_origin };
        let (offer, folder) = offer(&self.slot, &self.root, Some(files)).await?;
        let folder = folder.ok_or("it does not travel").context(self.root.display())?;
        let remembered = offer.include.clone();
        let terms = Terms {
            called: Some(self.chosen.machine.clone()),
            cwd: self.chosen.cwd.clone(),
            policy: self.chosen.policy,
            takeover_limits: self.slot.here.config.get().standby.limits(),
            anyway: self.chosen.anyway || self.slot.peek(|summary| summary.local.is_a_trial),
            ..Terms::plain(id.clone(), offer, remembered)
        };
        Ok((terms, folder))
    }

    async fn open(&self, standby: Connection, claim: Arc<Claim>) -> Result<OpenCopy> {
        let far = FarEnd::new(standby);
        let (terms, folder) = self.terms(&far.id, true).await?;
        let (id, stream) = far.link.open().await?;
        let tracker = Tracker::default();
        let mut sender = Sender::new(stream, tracker.clone(), claim.clone());
        let includes = folder.includes.clone();
        let meeting = async { sender.meet(Some(folder)).await.map_err(replica_error) };
        alongside(call(&far.link, &protocol::OpenFolder { terms, stream: id }), meeting).await?;
        Ok(OpenCopy { far, sender, tracker, includes, claim })
    }

    async fn join(&self, copy: &mut OpenCopy) -> Result<Joined> {
        let (mut terms, _) = self.terms(&copy.far.id, false).await?;
        terms.offer.programs = programs_run(&self.slot).await?;
        terms.setup = self.slot.here.wanted_setup(&self.root).await.unwrap_or_default();
        let meeting = async { copy.sender.meet(None).await.map_err(replica_error) };
        let (welcome, held) =
            alongside(call(&copy.far.link, &protocol::Join { terms }), meeting).await?;
        Ok(Joined {
            copy: copy.far.id.clone(),
            feed: ChatFeed::new(self.slot.here.home.vault(&self.slot.id), held, None),
            cwd: welcome.cwd,
            warnings: welcome.warnings,
        })
    }
}
