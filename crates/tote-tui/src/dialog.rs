//! One question at a time, and the chains of them that commands are made of.

use ratatui_textarea::TextArea;
use tote_core::scene::{Tone, brief};
use tote_core::{Decision, Host, Name, Permission, Policy, question};
use tote_rpc::api::{self, ChatView, QueueEdit};
use tote_rpc::{Calls, Code};

use crate::app::App;

type Then<'a, D> = Box<dyn FnOnce(&mut App<'a, D>, String) + 'a>;

pub(crate) struct Dialog<'a, D> {
    pub title: String,
    pub body: Body,
    pub then: Then<'a, D>,
}

pub(crate) enum Body {
    /// Each value with its label, and the one that is marked.
    Menu(Vec<(String, String)>, usize),
    Input(Box<TextArea<'static>>),
    Help,
}

pub(crate) fn same(words: impl IntoIterator<Item = impl ToString>) -> Vec<(String, String)> {
    words.into_iter().map(|word| (word.to_string(), word.to_string())).collect()
}

impl<'a, D: Calls> App<'a, D> {
    pub(crate) fn menu(
        &mut self,
        title: impl ToString,
        choices: Vec<(String, String)>,
        then: impl FnOnce(&mut Self, String) + 'a,
    ) {
        self.dialog = Some(Dialog {
            title: title.to_string(),
            body: Body::Menu(choices, 0),
            then: Box::new(then),
        });
    }

    fn input(
        &mut self,
        title: impl ToString,
        text: &str,
        then: impl FnOnce(&mut Self, String) + 'a,
    ) {
        let mut input = TextArea::default();
        input.insert_str(text);
        self.dialog = Some(Dialog {
            title: title.to_string(),
            body: Body::Input(input.into()),
            then: Box::new(then),
        });
    }

    pub(crate) fn help(&mut self) {
        self.dialog =
            Some(Dialog { title: "Keys".into(), body: Body::Help, then: Box::new(|_, _| ()) });
    }

    pub(crate) fn new_chat(&mut self) {
        self.input("New chat: its name", "", |app, name| match name.trim().parse::<Name>() {
            Err(problem) => app.complain(Code::Usage.error(problem)),
            Ok(name) => app.input("Its folder", &app.start.cwd.clone(), |app, cwd| {
                app.choose_agent(api::New::named(name, cwd))
            }),
        });
    }

    fn choose_agent(&mut self, new: api::New) {
        self.call(api::Agents { env: self.start.env.clone() }, move |app, agents| {
            let ways = agents.iter().flat_map(|agent| {
                agent.hosts.iter().map(|host| {
                    format!(
                        "{}{}",
                        agent.name,
                        if *host == Host::Terminal { ", in its own UI" } else { "" }
                    )
                })
            });
            let ways = same(ways);
            if ways.is_empty() {
                return app.complain(
                    Code::Usage
                        .error("no agent is installed")
                        .hint("run `tote agent install claude`"),
                );
            }
            app.menu("Its agent", ways, move |app, way| {
                let (agent, host) = way
                    .split_once(',')
                    .map_or((&*way, Host::Acp), |(agent, _)| (agent, Host::Terminal));
                app.call(
                    api::New {
                        agent: agent.parse().ok(),
                        host: Some(host),
                        env: app.start.env.clone(),
                        ..new
                    },
                    |app, chat| {
                        app.select(Some(chat.id.clone()));
                        app.learn(chat);
                        app.open();
                    },
                );
            });
        });
    }

    /// `setting` is `model`, `mode` or `policy`.
    pub(crate) fn choose_setting(&mut self, chat: ChatView, setting: &'static str) {
        let title = format!("The {setting} of {}", chat.name);
        let set = api::Set { chat: chat.id.to_string(), ..api::Set::default() };
        let apply = move |app: &mut Self, value: String| {
            let set = match setting {
                "model" => api::Set { model: Some(value), ..set },
                "mode" => api::Set { mode: Some(value), ..set },
                _ => api::Set { policy: value.parse().ok(), ..set },
            };
            app.call(set, App::learn);
        };
        match if setting == "policy" {
            same(Policy::NAMES.map(|(_, name)| name))
        } else {
            self.transcript.scene.choices(setting)
        } {
            none if none.is_empty() => self.input(title, "", apply),
            choices => self.menu(title, choices, apply),
        }
    }

    pub(crate) fn edit_queue(&mut self, chat: String) {
        self.call(api::Queue { chat: chat.clone(), edit: None }, |app, queue| {
            if queue.is_empty() {
                return app.message = Some((Tone::Quiet, "The queue is empty.".into()));
            }
            let prompts = queue.iter().map(|prompt| {
                (
                    prompt.prompt_id.to_string(),
                    format!(
                        "{}{}",
                        if prompt.held { "(held) " } else { "" },
                        brief(&prompt.text, 60)
                    ),
                )
            });
            app.menu("The queue", prompts.collect(), |app, id| {
                let Some(prompt) = queue.into_iter().find(|prompt| prompt.prompt_id.as_str() == id)
                else {
                    return;
                };
                let actions = [
                    "Put it first",
                    "Remove it",
                    "Take it into the composer",
                    "Release the held prompts",
                ];
                let offered = actions
                    .into_iter()
                    .zip([true, true, prompt.whole, prompt.held])
                    .filter_map(|(action, offered)| offered.then_some(action));
                app.menu(brief(&prompt.text, 50), same(offered), move |app, action| {
                    let chosen = actions.iter().position(|known| *known == action);
                    let edit = match chosen {
                        Some(0) => QueueEdit::Top(prompt.prompt_id),
                        Some(3) => QueueEdit::Resume,
                        _ => QueueEdit::Remove(prompt.prompt_id),
                    };
                    app.call(api::Queue { chat, edit: Some(edit) }, move |app, _| {
                        app.composing |= chosen == Some(2) && app.composer.insert_str(prompt.text)
                    });
                });
            });
        });
    }

    pub(crate) fn remove(&mut self, chat: ChatView) {
        self.menu(
            format!("Delete {}? Its folder stays", chat.name),
            same(["Keep it", "Delete it"]),
            move |app, choice| {
                (choice == "Delete it")
                    .then(|| app.call(api::Remove { chat: chat.id.to_string() }, |_, _| ()));
            },
        );
    }

    /// Asks for each field of a question that is not in `typed` yet, and then answers.
    pub(crate) fn answer(
        &mut self,
        chat: String,
        open: Permission,
        decision: Decision,
        mut typed: Vec<String>,
    ) {
        let form = open.form.clone().filter(|_| decision != Decision::Deny);
        let Some(field) = form.iter().flat_map(question::fields).nth(typed.len()) else {
            let content = form.and_then(|form| question::answer(&form, &typed).ok());
            return self
                .call(api::Answer { chat, request: Some(open.id), decision, content }, |_, _| ());
        };
        let title = field.title.clone();
        let several = field.kind == "array";
        let labels = field.choices.iter().map(|(_, label)| (label.clone(), label.clone()));
        let choices: Vec<_> =
            labels.chain((!field.required).then(|| (String::new(), "(skip)".into()))).collect();
        let free_text = field.choices.is_empty();
        let menu = field.menu();
        let next = move |app: &mut Self, text: String| {
            field.read(&text).map_or_else(
                |problem| app.complain(Code::Usage.error(problem)),
                |_| typed.push(text),
            );
            app.answer(chat, open, decision, typed);
        };
        if free_text || several {
            self.input(format!("{title} {menu}"), "", next)
        } else {
            self.menu(title, choices, next)
        }
    }
}
