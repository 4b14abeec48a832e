//! How each move is going, and whether anybody has heard how it ended.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;
use tote_core::chat::Refusal;
use tote_core::{ChatId, Name, TransferId};
use tote_rpc::api::{self, Phase, Progress};
use tote_rpc::{Code, Result};

use crate::lock;

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub(super) type News = watch::Sender<Result<Progress>>;

#[derive(Default)]
pub(crate) struct Reports {
    reports: Mutex<HashMap<TransferId, Report>>,
    latest: Mutex<HashMap<ChatId, Latest>>,
}

struct Report {
    chat: ChatId,
    /// That of the move's latest try. The report keeps the id of the first.
    transfer: TransferId,
    news: watch::Receiver<Result<Progress>>,
    /// Somebody knows how it ended.
    heard: bool,
    /// Another move of the chat has been asked for while this one was waiting.
    is_called_off: bool,
}

/// A chat's latest move, for a page that was not there to see it end.
#[derive(Clone)]
struct Latest {
    id: TransferId,
    name: Name,
    request: api::Move,
    news: watch::Receiver<Result<Progress>>,
}

pub(super) fn is_over(news: &Result<Progress>) -> bool {
    !news.as_ref().is_ok_and(|progress| progress.moved.is_none())
}

impl Reports {
    /// A chat has one undecided move at a time.
    pub(super) fn open(&self, id: &TransferId, chat: &ChatId) -> Result<News> {
        let mut reports = lock(&self.reports);
        let is_undecided =
            |news: &Progress| news.moved.is_none() && news.phase != Phase::StartingAgent;
        let mut earlier = reports.values().filter(|report| report.chat == *chat);
        if earlier.any(|report| report.news.borrow().as_ref().is_ok_and(is_undecided)) {
            return Err(Refusal::Moving.into());
        }
        let (sender, news) = watch::channel(Ok(Progress::default()));
        let report = Report {
            chat: chat.clone(),
            transfer: id.clone(),
            news,
            heard: false,
            is_called_off: false,
        };
        reports.insert(id.clone(), report);
        Ok(sender)
    }

    /// The move that `news` is about begins afresh.
    pub(super) fn note_try(&self, news: &News, transfer: &TransferId) {
        let ours = news.subscribe();
        for report in lock(&self.reports).values_mut().filter(|it| it.news.same_channel(&ours)) {
            report.transfer = transfer.clone();
        }
        news.send_modify(|news| *news = Ok(Progress::default()));
    }

    pub(super) fn remove(&self, id: &TransferId) {
        lock(&self.reports).remove(id);
    }

    pub(super) fn note_as_latest(
        &self,
        id: &TransferId,
        chat: &ChatId,
        name: &Name,
        request: &api::Move,
        news: &News,
    ) {
        let request = api::Move { env: None, ..request.clone() };
        let latest = Latest { id: id.clone(), name: name.clone(), request, news: news.subscribe() };
        lock(&self.latest).insert(chat.clone(), latest);
    }

    /// What was asked for, and the chat's name.
    pub(super) fn unfinished(&self) -> HashMap<ChatId, (api::Move, Name)> {
        let latest = lock(&self.latest).clone().into_iter();
        let unfinished = latest.filter(|(_, latest)| !is_over(&latest.news.borrow()));
        unfinished.map(|(chat, latest)| (chat, (latest.request, latest.name))).collect()
    }

    /// Marks the chat's move, if that is waiting for a set-up or a safe point.
    pub(super) fn call_off(
        &self,
        chat: &ChatId,
    ) -> Option<(TransferId, watch::Receiver<Result<Progress>>)> {
        let is_waiting =
            |news: &Progress| matches!(news.phase, Phase::SettingUp | Phase::WaitingForSafePoint);
        let mut reports = lock(&self.reports);
        let report = reports.values_mut().find(|report| {
            report.chat == *chat && report.news.borrow().as_ref().is_ok_and(is_waiting)
        })?;
        report.heard = true;
        report.is_called_off = true;
        Some((report.transfer.clone(), report.news.clone()))
    }

    pub(super) fn is_called_off(&self, chat: &ChatId) -> bool {
        let is_under_way =
            |report: &Report| report.chat == *chat && !is_over(&report.news.borrow());
        lock(&self.reports).values().any(|report| report.is_called_off && is_under_way(report))
    }

    pub(super) fn unheard(&self, id: &TransferId) -> Option<(ChatId, Result<Progress>)> {
        let reports = lock(&self.reports);
        let report = reports.get(id).filter(|report| !report.heard)?;
        Some((report.chat.clone(), report.news.borrow().clone()))
    }

    pub(crate) fn latest_of(&self, chat: &ChatId) -> Option<api::MoveReport> {
        let Latest { id, request, news, .. } = lock(&self.latest).get(chat)?.clone();
        let news = news.borrow().clone();
        if let Some(report) = lock(&self.reports).get_mut(&id) {
            report.heard |= is_over(&news);
        }
        Some(api::MoveReport {
            transfer_id: id,
            request: api::Move { own_wish: false, ..request },
            error: news.clone().err(),
            progress: news.ok(),
        })
    }

    pub(crate) async fn progress(&self, id: &TransferId) -> Result<Progress> {
        let unknown = || {
            Code::NotFound.error("that move is not known").hint("`tote ls` shows where the chat is")
        };
        let mut news = lock(&self.reports).get(id).ok_or_else(unknown)?.news.clone();
        let _ = tokio::time::timeout(PROGRESS_EVERY, news.wait_for(is_over)).await;
        let news = news.borrow().clone();
        if let Some(report) = lock(&self.reports).get_mut(id) {
            report.heard |= is_over(&news);
        }
        news
    }
}
