//! A sender and a receiver in one process, each with a folder and a vault of its own.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tote_agents::{Agent, Vault};
use tote_core::{SessionId, TransferId};
use tote_folder::{Includes, Incoming, Offered, Placement, Records, Resolution, Review};
use tote_replica::{
    ChatFeed, Destination, Error, Folder, Held, LogFeed, Receiver, Result, RoundKind, Sender,
    Session, Tracker, Verdict, session_held_in,
};

/// Where Pi keeps the session `s`, and its name in a vault.
const SESSION: &str = ".pi/agent/sessions/--work--/1_s.jsonl";
const IN_VAULT: &str = "1_s.jsonl";

struct Machine(TempDir);

impl Machine {
    fn new() -> Machine {
        Machine(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    fn records(&self) -> Records {
        Records::new(&self.path("state"), &self.path("work"))
    }

    fn vault(&self) -> Vault {
        Vault::new(self.path("vault"))
    }

    fn session(&self) -> Session {
        Session {
            id: session_id(),
            agent: Agent::find(&"pi".parse().unwrap(), None).unwrap(),
            env: [("HOME".into(), self.path("").display().to_string())].into(),
            cwd: self.path("work"),
        }
    }

    fn session_in_vault(&self) -> Option<String> {
        fs::read_to_string(self.vault().path(&session_id(), IN_VAULT)?).ok()
    }
}

fn session_id() -> SessionId {
    "s".parse().unwrap()
}

/// One connection between the two.
struct Replica<'a> {
    from: &'a Machine,
    to: &'a Machine,
    sender: Sender,
    receiver: Receiver,
    feed: ChatFeed,
}

impl<'a> Replica<'a> {
    async fn meet(from: &'a Machine, to: &'a Machine, log: Option<LogFeed>) -> Replica<'a> {
        let (ours, theirs) = tokio::io::duplex(16 << 20);
        let mut sender = Sender::new(Box::new(ours), Tracker::default(), ());
        let receiver = Receiver::new(Box::new(theirs));
        let offered = Offered {
            bases: from.records().base_ids(),
            lineage: from.records().lineage(),
            place: "laptop".into(),
            origin: None,
        };
        let placement = Placement { is_replica: true, ..Placement::default() };
        let machines = ["laptop".into(), "server".into()];
        let (incoming, folder) =
            Incoming::meet("draft", to.records(), &offered, placement, Resolution::Stop, machines)
                .unwrap();
        receiver.staged().begin(incoming).unwrap();
        let session = session_held_in(&to.vault()).unwrap();
        receiver.announce(Held { folder, session }).await.unwrap();
        let draft = "draft".parse().unwrap();
        let folder = Folder { draft, records: from.records(), includes: Includes::default() };
        let held = sender.meet(Some(folder)).await.unwrap();
        Replica { from, to, sender, receiver, feed: ChatFeed::new(from.vault(), held, log) }
    }

    fn start(&mut self, kind: RoundKind) {
        self.sender.start(kind, Some(self.feed.clone()), Some(self.from.session()));
    }

    async fn checkpoint(&mut self, number: u64) -> Result<Option<Review>> {
        let snapshot: TransferId = format!("series-{number}").parse().unwrap();
        self.start(RoundKind::Checkpoint(snapshot.clone()));
        self.sender.send_rest(drop).await?;
        self.receiver.take_checkpoint(self.to.path("")).await?;
        let (state, vault) = (self.to.path("state"), self.to.vault());
        let review = self.receiver.staged().apply_checkpoint(&state, Some(&vault), |_| Ok(()))?;
        if review.is_some() {
            self.sender.conclude(snapshot, Verdict::Applied).await?;
        }
        Ok(review)
    }
}

fn laptop_and_server() -> (Machine, Machine) {
    let laptop = Machine::new();
    laptop.write("work/a", "one");
    laptop.write("work/b", "one");
    laptop.write(SESSION, "{}\n");
    (laptop, Machine::new())
}

#[tokio::test]
async fn a_replica_outlasts_its_connection_and_gets_only_what_has_changed() {
    let (laptop, server) = laptop_and_server();
    let mut replica = Replica::meet(&laptop, &server, None).await;
    replica.checkpoint(1).await.unwrap();
    assert!(replica.checkpoint(2).await.unwrap().is_none());
    drop(replica);

    laptop.write("work/b", "two!");
    laptop.write(SESSION, "{}\n[]\n");
    let mut replica = Replica::meet(&laptop, &server, None).await;
    assert_ne!(replica.feed.session_bytes_held(), 0);
    assert_eq!(replica.sender.measure().await.unwrap().folder.files, 1);
    replica.checkpoint(3).await.unwrap();
    assert_eq!(server.read("work/b").unwrap(), "two!");
    assert!(server.session_in_vault().unwrap().ends_with("}\n[]\n"));
}

#[tokio::test]
async fn a_checkpoint_that_is_cut_short_changes_neither_folder_nor_session() {
    let (laptop, server) = laptop_and_server();
    let mut replica = Replica::meet(&laptop, &server, None).await;
    replica.checkpoint(1).await.unwrap();
    let before = server.session_in_vault().unwrap();
    laptop.write("work/a", "two!");
    laptop.write(SESSION, "{}\n".repeat(200_000));
    replica.start(RoundKind::Checkpoint("series-2".parse().unwrap()));
    assert!(replica.sender.send_chunk(drop).await.unwrap().is_none());
    let Replica { sender, receiver, .. } = replica;
    drop(sender);

    assert!(matches!(receiver.take_checkpoint(server.path("")).await, Err(Error::Link(_))));
    let applied = receiver.staged().apply_checkpoint(
        &server.path("state"),
        Some(&server.vault()),
        |_| Ok(()),
    );
    assert!(matches!(applied, Err(Error::Closed)));
    assert_eq!(server.read("work/a").unwrap(), "one");
    assert_eq!(server.session_in_vault().unwrap(), before);
}

#[tokio::test]
async fn a_replica_that_something_else_has_changed_takes_no_checkpoint() {
    let (laptop, server) = laptop_and_server();
    let mut replica = Replica::meet(&laptop, &server, None).await;
    replica.checkpoint(1).await.unwrap();
    fs::remove_file(server.path("work/a")).unwrap();
    laptop.write("work/b", "two!");
    assert!(matches!(replica.checkpoint(2).await, Err(Error::Altered)));
    drop(replica);

    Replica::meet(&laptop, &server, None).await.checkpoint(3).await.unwrap();
    assert_eq!(server.read("work/a").unwrap(), "one");
}

#[tokio::test]
async fn a_moves_last_round_has_the_rest_of_the_log_and_leaves_the_folder_to_the_landing() {
    let (laptop, server) = laptop_and_server();
    let read = |after, _| Ok((after + 1..=5).take(1).map(|seq: u64| seq.to_string()).collect());
    let log = LogFeed { sent: 2, read: Box::new(read) };
    let mut replica = Replica::meet(&laptop, &server, Some(log)).await;
    replica.start(RoundKind::Last);
    assert!(replica.sender.send_chunk(drop).await.unwrap().is_some());

    let taken = replica.receiver.take_chunk(Destination::Arrival(server.vault())).await.unwrap();
    assert_eq!(taken.records, ["3", "4", "5"]);
    assert_eq!(taken.has_session, Some(true));
    assert_eq!(server.read("work/a"), None);
}

#[tokio::test]
async fn closing_a_receiver_ends_the_wait_for_a_sender_that_has_fallen_silent() {
    let (laptop, server) = laptop_and_server();
    let replica = Replica::meet(&laptop, &server, None).await;
    let (taken, ()) =
        tokio::join!(replica.receiver.take_checkpoint(server.path("")), replica.receiver.close());
    assert!(matches!(taken, Err(Error::Closed)));
}
