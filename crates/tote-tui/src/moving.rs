//! Moving a chat: where to, how far it has come, and the way out of a conflict.

use std::time::Duration;

use tote_core::scene::{Tone, brief};
use tote_core::{Name, TransferId};
use tote_rpc::api::{self, ChatView, HERE, OnConflict, Phase, Progress};
use tote_rpc::{Calls, Code, Error};

use crate::app::App;
use crate::dialog::same;

const WAYS_OUT: [(&str, OnConflict); 4] = [
    ("Leave it where it is", OnConflict::Stop),
    ("Merge them", OnConflict::Merge),
    ("Keep the chat's versions", OnConflict::Source),
    ("Keep the receiving machine's versions", OnConflict::Target),
];

impl<D: Calls> App<'_, D> {
    pub(crate) fn choose_machine(&mut self, chat: ChatView) {
        self.call(api::MachineNames {}, move |app, machines| {
            let names = [HERE.to_owned()].into_iter().chain(machines.iter().map(Name::to_string));
            match same(names.filter(|name| *name != chat.machine)) {
                none if none.is_empty() => app.complain(
                    Code::Usage
                        .error("there is no other machine")
                        .hint("run `tote machine add NAME SSH_TARGET`"),
                ),
                names => app.menu(format!("Move {} to", chat.name), names, move |app, to| {
                    let Ok(to) = to.parse() else { return };
                    app.start_move(
                        chat.name,
                        api::Move::to(chat.id.to_string(), to, app.start.env.clone()),
                    )
                }),
            }
        });
    }

    fn start_move(&self, name: Name, request: api::Move) {
        self.call(request.clone(), |app, id| app.watch_move(name, request, id));
    }

    fn watch_move(&self, name: Name, request: api::Move, transfer_id: TransferId) {
        let question = api::MoveProgress { transfer_id: transfer_id.clone() };
        self.ask(Duration::ZERO, question, |app, answer| match answer {
            Ok(progress) => {
                app.message = Some((Tone::Move, words(&name, &progress)));
                progress.moved.is_none().then(|| app.watch_move(name, request, transfer_id));
            }
            // A menu must not take the keys of someone who has gone on to write.
            Err(error) if app.composing || app.dialog.is_some() => app.complain(error),
            Err(error) if error.code == Code::Accident => app.confirm_loss(name, request, &error),
            Err(error) if !error.files.is_empty() => app.settle(name, request, &error.files),
            Err(error) => app.complain(error),
        });
    }

    fn confirm_loss(&mut self, name: Name, request: api::Move, refusal: &Error) {
        let [stay, keep, mirror] =
            ["Leave it where it is", "Move it, and keep those files", "Move it, and lose them too"];
        let title = brief(&format!("{refusal}: {}", refusal.files.join(", ")), 200);
        self.message = None;
        self.menu(title, same([stay, keep, mirror]), move |app, choice| {
            if choice == keep {
                app.start_move(name, api::Move { on_conflict: OnConflict::Target, ..request });
            } else if choice == mirror {
                app.start_move(name, api::Move { yes: true, ..request });
            }
        });
    }

    fn settle(&mut self, name: Name, request: api::Move, files: &[String]) {
        let title = format!("Changed on both machines: {}", brief(&files.join(", "), 200));
        self.message = None;
        self.menu(title, same(WAYS_OUT.map(|(label, _)| label)), move |app, choice| {
            if let Some((_, way)) = WAYS_OUT[1..].iter().find(|(label, _)| *label == choice) {
                app.start_move(name, api::Move { on_conflict: *way, ..request });
            }
        });
    }
}

fn words(name: &Name, progress: &Progress) -> String {
    let phase = progress.words();
    match &progress.moved {
        Some(moved @ api::Moved { machine, pause_ms, warnings, .. }) => {
            let done = format!("Moved {name} to {machine}, with a pause of {pause_ms} ms");
            [&[done], moved.losses_in_words().as_slice(), warnings].concat().join("; ")
        }
        None if progress.phase == Phase::Copying => {
            let done = progress.bytes_done >> 20;
            let total = progress.bytes_total >> 20;
            format!("Moving {name}: {phase}, {done} of {total} MiB")
        }
        None => format!("Moving {name}: {phase}"),
    }
}
