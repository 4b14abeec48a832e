//! Reading a chat's log as it grows, through moves, lost links and restarts of the daemon.

use std::time::Duration;

use tote_core::{ChatId, Record, Seq, Status};
use tote_rpc::api::{Log, Page};
use tote_rpc::{Code, Result};

use crate::connection::Tote;
use crate::output::{Stream, Style};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

pub(crate) struct Tail<'a> {
    tote: &'a Tote,
    chat: ChatId,
    pub after: Seq,
    pub status: Option<Status>,
}

impl Tail<'_> {
    pub(crate) fn new(tote: &Tote, chat: ChatId, after: Seq) -> Tail<'_> {
        Tail { tote, chat, after, status: None }
    }

    /// What there is now, without waiting for more.
    pub(crate) async fn page(&mut self) -> Result<Page> {
        self.ask(false).await
    }

    /// Waits for more records or another status. Cancelling this loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Page> {
        let mut delay = Duration::from_millis(50);
        loop {
            // A daemon that was stopped on purpose took its socket along, and is left stopped.
            let stopped = !self.tote.home.socket().exists();
            match if stopped {
                Err(Code::Unreachable.error("the daemon is stopped"))
            } else {
                self.ask(true).await
            } {
                Err(error) if matches!(error.code, Code::Unreachable | Code::Busy) => {
                    if delay == Duration::from_millis(800) && Stream::Err.is_terminal() {
                        Stream::Err.line(Style::Dim, format_args!("({error}; still trying)"));
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(delay).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    async fn ask(&mut self, wait: bool) -> Result<Page> {
        let page = self
            .tote
            .call(&Log {
                chat: self.chat.to_string(),
                after: self.after,
                wait,
                status: self.status,
            })
            .await?;
        self.after = self.after.saturating_add(page.records.len() as u64);
        self.status = Some(page.chat.status);
        Ok(page)
    }
}

pub(crate) fn records(page: &Page) -> impl Iterator<Item = Record> {
    page.records.iter().filter_map(|raw| Record::parse(raw.get()).ok())
}
