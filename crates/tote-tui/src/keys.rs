//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui_textarea::TextArea;
use tote_core::scene::{Item, plain};
use tote_core::{Decision, Host};
use tote_rpc::{Calls, api};

use crate::Aside;
use crate::app::App;
use crate::dialog::{Body, Dialog};

pub(crate) const HELP: [(&str, &str); 19] = [
    ("↑ ↓  j k", "choose a chat"),
    ("Enter", "write to it, or open the agent's own UI"),
    ("i", "write to it"),
    ("n", "new chat"),
    ("m", "move it to another machine"),
    ("D  !  P", "its diff; a shell in its folder; its ports"),
    ("y  a  d", "allow, always allow or deny what it asks"),
    ("s  x", "stop its turn; delete it"),
    ("e", "edit its queue"),
    ("M  o  p", "its model, mode and policy"),
    ("t", "unfold or fold tool calls and thoughts"),
    ("PgUp PgDn End", "scroll"),
    ("q", "quit; the chats go on"),
    ("", "While you write:"),
    ("Enter", "send, or queue behind the running turn"),
    ("Ctrl-S", "steer the running turn"),
    ("Ctrl-J", "new line"),
    ("↑ ↓", "earlier prompts"),
    ("Esc", "back to the list"),
];

impl<D: Calls> App<'_, D> {
    pub(crate) fn on_event(&mut self, event: Event) {
        match event {
            Event::Paste(text) => {
                let text = plain(text.replace("\r\n", "\n").replace('\r', "\n"));
                match &mut self.dialog {
                    Some(Dialog { body: Body::Input(input), .. }) => {
                        _ = input.insert_str(text.replace('\n', " "))
                    }
                    None if self.selected.is_some() => {
                        self.composer.insert_str(text);
                        self.composing = true;
                    }
                    Some(_) | None => {}
                }
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => self.on_key(key),
            _ => {}
        }
    }

    fn on_key(&mut self, key: KeyEvent) {
        self.message = None;
        match (self.dialog.take(), key.code) {
            (_, KeyCode::Char('c')) if key.modifiers == KeyModifiers::CONTROL => {
                self.exit = Some(None)
            }
            (Some(dialog), _) => self.in_dialog(dialog, key),
            (None, KeyCode::PageUp) => self.transcript.page(true),
            (None, KeyCode::PageDown) => self.transcript.page(false),
            (None, _) if self.composing => self.in_composer(key),
            (None, code) => self.in_list(code),
        }
    }

    pub(crate) fn open(&mut self) {
        match self.chat() {
            Some(chat) if chat.host == Host::Terminal => {
                self.exit = Some(Some((chat.clone(), Aside::OwnUi)))
            }
            chat => self.composing = chat.is_some(),
        }
    }

    fn in_list(&mut self, code: KeyCode) {
        let at = self
            .chats
            .iter()
            .position(|chat| Some(&chat.id) == self.selected.as_ref())
            .unwrap_or(0);
        let nth = |app: &Self, at: usize| {
            app.chats.get(at).or(app.chats.last()).map(|chat| chat.id.clone())
        };
        match (code, self.chat().cloned()) {
            (KeyCode::Char('q'), _) => self.exit = Some(None),
            (KeyCode::Char('?'), _) => self.help(),
            (KeyCode::Char('n'), _) => self.new_chat(),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.select(nth(self, at.saturating_sub(1))),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.select(nth(self, at + 1)),
            (KeyCode::End, _) => self.transcript.top = None,
            (KeyCode::Enter, _) => self.open(),
            (KeyCode::Char('t'), _) => self.transcript.toggle_folding(),
            (KeyCode::Char('i') | KeyCode::Tab, Some(_)) => self.composing = true,
            (KeyCode::Char('m'), Some(chat)) => self.choose_machine(chat),
            (KeyCode::Char('D'), Some(chat)) => self.exit = Some(Some((chat, Aside::Diff))),
            (KeyCode::Char('!'), Some(chat)) => self.exit = Some(Some((chat, Aside::Shell))),
            (KeyCode::Char('P'), Some(chat)) => self.exit = Some(Some((chat, Aside::Ports))),
            (KeyCode::Char('M'), Some(chat)) => self.choose_setting(chat, "model"),
            (KeyCode::Char('o'), Some(chat)) => self.choose_setting(chat, "mode"),
            (KeyCode::Char('p'), Some(chat)) => self.choose_setting(chat, "policy"),
            (KeyCode::Char('e'), Some(chat)) => self.edit_queue(chat.id.to_string()),
            (KeyCode::Char('x'), Some(chat)) => self.remove(chat),
            (KeyCode::Char('s'), Some(chat)) => {
                self.call(api::Stop { chat: chat.id.to_string(), turn: None }, |_, _| ())
            }
            (KeyCode::Char(key @ ('y' | 'a' | 'd')), Some(chat)) => {
                let decision = match key {
                    'y' => Decision::Allow,
                    'a' => Decision::AllowAlways,
                    _ => Decision::Deny,
                };
                if let Some(open) = chat.pending.into_iter().next() {
                    self.answer(chat.id.to_string(), open, decision, Vec::new());
                }
            }
            _ => {}
        }
    }

    fn in_composer(&mut self, key: KeyEvent) {
        let row = self.composer.cursor().0;
        let last_row = self.composer.lines().len() - 1;
        match (key.code, key.modifiers) {
            (KeyCode::Esc | KeyCode::Tab, _) => self.composing = false,
            (KeyCode::Enter, KeyModifiers::NONE) => self.send(false),
            (KeyCode::Char('s'), KeyModifiers::CONTROL) => self.send(true),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                self.composer.insert_newline()
            }
            (KeyCode::Up, _) if row == 0 && (self.recalled > 0 || self.composer.is_empty()) => {
                self.recall(self.recalled + 1)
            }
            (KeyCode::Down, _) if row == last_row && self.recalled > 0 => {
                self.recall(self.recalled - 1)
            }
            _ => {
                // Once it is edited, it is a draft that no arrow key may replace.
                self.composer.input(key).then(|| self.recalled = 0);
            }
        }
    }

    fn recall(&mut self, back: usize) {
        let prompts = self.transcript.scene.items.iter().rev().filter_map(|(_, item)| {
            if let Item::Prompt { text } = item { Some(text.as_str()) } else { None }
        });
        if let Some(text) = [""].into_iter().chain(prompts).nth(back) {
            self.composer = TextArea::default();
            self.recalled = back;
            self.composer.insert_str(plain(text));
        }
    }
}

impl<'a, D: Calls> App<'a, D> {
    fn in_dialog(&mut self, mut dialog: Dialog<'a, D>, key: KeyEvent) {
        match (&mut dialog.body, key.code) {
            (Body::Help, _) | (_, KeyCode::Esc) => return,
            (Body::Input(input), KeyCode::Enter) => {
                return (dialog.then)(self, input.lines().concat());
            }
            (Body::Input(input), _) => _ = input.input(key),
            (Body::Menu(choices, at), KeyCode::Enter) => {
                return (dialog.then)(self, choices.swap_remove(*at).0);
            }
            (Body::Menu(_, at), KeyCode::Up | KeyCode::Char('k')) => *at = at.saturating_sub(1),
            (Body::Menu(choices, at), KeyCode::Down | KeyCode::Char('j')) => {
                *at = (*at + 1).min(choices.len() - 1)
            }
            (Body::Menu(..), _) => {}
        }
        self.dialog = Some(dialog);
    }
}
