//! What the TUI knows, and how it asks the daemon for more.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use ratatui_textarea::TextArea;
use tote_core::scene::Tone;
use tote_core::{ChatId, Status};
use tote_rpc::api::{self, ChatView, Page, Request};
use tote_rpc::{Calls, Error, Result};

use crate::dialog::Dialog;
use crate::glance::{Absence, Glance};
use crate::transcript::Transcript;
use crate::{Aside, Drafts, Start};

const LIST_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

/// What to do with an answer, once it has come.
pub(crate) type News<'a, D> = Box<dyn FnOnce(&mut App<'a, D>) + 'a>;

pub(crate) struct App<'a, D> {
    daemon: &'a D,
    pub start: Start,
    pub requests: FuturesUnordered<LocalBoxFuture<'a, News<'a, D>>>,
    pub exit: Option<Option<(ChatView, Aside)>>,
    pub glances: HashMap<ChatId, Glance>,
    pub absence: Option<Absence>,

    pub chats: Vec<ChatView>,
    pub selected: Option<ChatId>,
    pub transcript: Transcript,
    following: Option<AbortHandle>,
    pub offline: bool,

    pub composing: bool,
    pub composer: TextArea<'static>,
    /// Unsent text of the other chats.
    drafts: HashMap<ChatId, TextArea<'static>>,
    /// How far back in the chat's prompts the composer is.
    pub recalled: usize,
    pub dialog: Option<Dialog<'a, D>>,
    pub message: Option<(Tone, String)>,
}

impl<'a, D: Calls> App<'a, D> {
    pub(crate) fn new(daemon: &'a D, start: Start, drafts: Drafts) -> Self {
        let chat = start.chat.clone();
        let problem = start.problem.clone();
        let mut app = App {
            daemon,
            start,
            requests: FuturesUnordered::new(),
            exit: None,
            glances: HashMap::new(),
            absence: None,
            chats: Vec::new(),
            selected: None,
            transcript: Transcript::default(),
            following: None,
            offline: false,
            composing: false,
            composer: TextArea::default(),
            drafts: drafts.0,
            recalled: 0,
            dialog: None,
            message: None,
        };
        if let Some(error) = problem {
            app.complain(error);
        }
        app.select(chat);
        app.list(Duration::ZERO);
        app
    }

    pub(crate) fn into_drafts(mut self) -> Drafts {
        self.select(None);
        Drafts(self.drafts)
    }

    pub(crate) fn chat(&self) -> Option<&ChatView> {
        self.chats.iter().find(|chat| Some(&chat.id) == self.selected.as_ref())
    }

    pub(crate) fn ask<R: Request + 'a>(
        &self,
        delay: Duration,
        request: R,
        then: impl FnOnce(&mut Self, Result<R::Reply>) + 'a,
    ) -> AbortHandle {
        let daemon = self.daemon;
        let (call, handle) = abortable(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            daemon.call(&request).await
        });
        self.requests.push(Box::pin(async move {
            let answer = call.await;
            Box::new(move |app: &mut Self| {
                if let Ok(answer) = answer {
                    then(app, answer);
                }
            }) as News<'a, D>
        }));
        handle
    }

    /// A refusal is shown to the user.
    pub(crate) fn call<R: Request + 'a>(
        &self,
        request: R,
        then: impl FnOnce(&mut Self, R::Reply) + 'a,
    ) {
        self.ask(Duration::ZERO, request, |app, answer| match answer {
            Ok(reply) => then(app, reply),
            Err(error) => app.complain(error),
        });
    }

    pub(crate) fn complain(&mut self, error: Error) {
        self.message = Some((Tone::Error, error.in_one_line()));
    }

    fn list(&self, delay: Duration) {
        self.ask(delay, api::List {}, |app, answer| {
            app.offline = answer.is_err();
            if let Ok(mut chats) = answer {
                // What the log has told of the open chat is newer than a list that took a while.
                if let Some((listed, known)) = chats
                    .iter_mut()
                    .find(|chat| Some(&chat.id) == app.selected.as_ref())
                    .zip(app.chat())
                    && listed.status != Status::Unreachable
                {
                    *listed = known.clone();
                }
                // Or the letters being typed would become commands for another chat.
                let in_use = app
                    .chat()
                    .filter(|open| app.composing && !chats.iter().any(|chat| chat.id == open.id));
                chats.extend(in_use.cloned());
                api::sort_for_people(&mut chats);
                app.chats = chats;
                if app.chat().is_none() {
                    app.select(app.chats.first().map(|chat| chat.id.clone()));
                }
            }
            app.glance_around();
            app.list(LIST_EVERY);
        });
    }

    pub(crate) fn select(&mut self, chat: Option<ChatId>) {
        if chat == self.selected {
            return;
        }
        let draft = chat.as_ref().and_then(|id| self.drafts.remove(id)).unwrap_or_default();
        let left = std::mem::replace(&mut self.selected, chat);
        self.drafts.extend(left.map(|id| (id, std::mem::take(&mut self.composer))));
        self.composer = draft;
        self.transcript = Transcript::default();
        self.recalled = 0;
        self.follow(Duration::ZERO, None);
    }

    /// With no status seen yet, the answer comes at once, and from a copy if need be.
    fn follow(&mut self, delay: Duration, status: Option<Status>) {
        if let Some(old) = self.following.take() {
            old.abort();
        }
        let Some(id) = self.selected.clone() else { return };
        let request = api::Log {
            chat: id.to_string(),
            after: self.transcript.scene.last_seq,
            wait: status.is_some(),
            status,
        };
        self.following = Some(self.ask(delay, request, move |app, answer| match answer {
            _ if app.selected != Some(id) => {}
            Ok(page) => app.on_page(page),
            Err(_) => app.follow(RETRY, None),
        }));
    }

    fn on_page(&mut self, page: Page) {
        for record in page.parsed() {
            self.transcript.scene.read(&record);
        }
        let caught_up = self.transcript.scene.last_seq >= page.last_seq;
        self.follow(Duration::ZERO, caught_up.then_some(page.chat.status));
        // An old copy says less about the chat than the last listing did.
        if page.chat.status != Status::Unreachable || self.chat().is_none() {
            self.learn(page.chat);
        }
    }

    pub(crate) fn learn(&mut self, chat: ChatView) {
        self.chats.retain(|known| known.id != chat.id);
        self.chats.push(chat);
        api::sort_for_people(&mut self.chats);
    }

    pub(crate) fn send(&mut self, steer: bool) {
        let (Some(id), text) = (self.selected.clone(), self.composer.lines().join("\n")) else {
            return;
        };
        if text.trim().is_empty() {
            return;
        }
        let draft = std::mem::take(&mut self.composer);
        self.recalled = 0;
        self.transcript.top = None;
        self.ask(
            Duration::ZERO,
            api::Send { steer, ..api::Send::text(id.to_string(), text, self.start.env.clone()) },
            move |app, answer| match answer {
                Ok(sent) if sent.steered == Some(false) => {
                    app.message = Some((
                        Tone::Quiet,
                        "It could not enter a running turn, so it goes first in the queue.".into(),
                    ))
                }
                Ok(_) => {}
                Err(error) => {
                    let composer = if app.selected.as_ref() == Some(&id) {
                        &mut app.composer
                    } else {
                        app.drafts.entry(id).or_default()
                    };
                    composer.insert_str(draft.lines().join("\n"));
                    app.complain(error);
                }
            },
        );
    }
}
