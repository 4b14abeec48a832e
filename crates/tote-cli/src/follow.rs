//! Reading a chat's log as it grows, through moves, lost links and restarts of the daemon.

use std::time::Duration;

use tote_core::{ChatId, Seq, Status};
use tote_rpc::api::{Log, Page};
use tote_rpc::{Calls, Code, Result};

use crate::connection::{Patient, Tote};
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
            match self.ask(true).await {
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
        let page = Patient(self.tote)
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
