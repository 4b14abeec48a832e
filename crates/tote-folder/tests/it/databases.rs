//! A SQLite database arrives consistent, whatever its program is doing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use tote_folder::{Error, LastRun, Resolution};

use crate::Side;

const ACCOUNTS: &str = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, filler);
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 2000)
    INSERT INTO accounts SELECT id, 0, randomblob(1000) FROM n;";

impl Side {
    fn database(&self) -> Connection {
        let database = Connection::open(self.machine.path("app.db")).unwrap();
        database.busy_timeout(Duration::from_secs(60)).unwrap();
        database
    }

    fn with_accounts(journal_mode: &str) -> (Side, Connection) {
        let side = Side::new("echo '*.db-*' > .gitignore");
        let database = side.database();
        let settings = format!("PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = off;");
        database.execute_batch(&(settings + ACCOUNTS)).unwrap();
        (side, database)
    }

    /// Opens a copy, since SQLite would change the files.
    #[track_caller]
    fn query(&self, sql: &str) -> i64 {
        self.sh("rm -rf ~/copy; cp -R . ~/copy");
        let copy = Connection::open(self.machine.path("~/copy/app.db")).unwrap();
        let verdict: String =
            copy.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
        assert_eq!(verdict, "ok");
        copy.query_row(sql, [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn one_that_is_written_without_a_pause_has_only_whole_transactions() {
    for journal_mode in ["wal", "delete"] {
        let ((laptop, writer), server) = (Side::with_accounts(journal_mode), Side::bare());
        let is_done = &AtomicBool::new(false);
        let sums = std::thread::scope(|scope| {
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    let (from, to) = (fastrand::u32(1..1000), fastrand::u32(1000..2000));
                    let pay = |id, amount| {
                        format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {id};")
                    };
                    let transfer = format!("BEGIN; {} {} COMMIT", pay(from, -1), pay(to, 1));
                    writer.execute_batch(&transfer).unwrap();
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
            let copying = scope.spawn(|| {
                [(); 5].map(|()| {
                    laptop.carry(&server);
                    server.query("SELECT sum(balance) FROM accounts")
                })
            });
            let sums = copying.join();
            is_done.store(true, Ordering::Relaxed);
            sums.unwrap()
        });
        assert_eq!(sums, [0; 5]);
    }
}

#[test]
fn one_whose_writer_is_frozen_in_a_transaction_has_what_was_committed() {
    for journal_mode in ["wal", "delete"] {
        let ((laptop, writer), server) = (Side::with_accounts(journal_mode), Side::bare());
        let work = "UPDATE accounts SET balance = 1; PRAGMA cache_size = 1;
            BEGIN; UPDATE accounts SET balance = 2;";
        writer.execute_batch(work).unwrap();
        laptop.carry(&server);
        assert_eq!(server.query("SELECT sum(balance) FROM accounts"), 2000);
    }
}

#[test]
fn one_that_an_agent_wrote_on_both_sides_of_a_takeover_is_no_conflict() {
    for journal_mode in ["wal", "delete"] {
        let ((laptop, ours), server) = (Side::with_accounts(journal_mode), Side::bare());
        laptop.carry(&server);
        ours.execute_batch("UPDATE accounts SET balance = 1").unwrap();
        let commands = vec!["python3 pay.py".into()];
        let run = LastRun { until: SystemTime::now(), was_alone: true, commands };
        let records = laptop.records();
        records.note_late_writes(&records.base_ids()[0], &run, &laptop.includes).unwrap();
        server.database().execute_batch("UPDATE accounts SET balance = 2").unwrap();

        server.carry(&laptop);
        assert_eq!(laptop.query("SELECT sum(balance) FROM accounts"), 4000);
    }
}

#[test]
fn one_sides_log_is_never_joined_to_the_others_pages() {
    for (resolution, sum) in [(Resolution::Ours, 1), (Resolution::Theirs, 4000)] {
        let ((laptop, ours), server) = (Side::with_accounts("wal"), Side::bare());
        ours.execute_batch("PRAGMA wal_checkpoint(truncate)").unwrap();
        laptop.carry(&server);
        ours.execute_batch("UPDATE accounts SET balance = 1 WHERE id = 1").unwrap();
        server.database().execute_batch("UPDATE accounts SET balance = 2").unwrap();

        let refusal = server.carry_with(&laptop, Resolution::Stop);
        assert!(matches!(refusal, Err(Error::Conflict(names)) if names == ["app.db"]));
        server.carry_with(&laptop, resolution).unwrap();
        assert_eq!(laptop.query("SELECT sum(balance) FROM accounts"), sum);
    }
}
