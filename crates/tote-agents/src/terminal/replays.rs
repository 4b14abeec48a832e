//! The real agents' hooks, transcripts and screens, as `scripts/recordings` has recorded them.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tote_core::Name;
use tote_core::chat::{Ending, Fact};

use super::turn_tracker::TurnTracker;
use super::{Composer, Screen, pane_dir, screen};
use crate::{Agent, Launch, Marker};

const AGENTS: [&str; 3] = ["claude", "codex", "pi"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Hook(Value),
    Entry(Value),
    Screen { name: String, cursor: (usize, usize), cursor_shown: bool, captured: String },
}

fn recording(agent: &str) -> Vec<Line> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recorded/{agent}.jsonl"));
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn launch(agent: &str) -> Launch {
    let (env, cwd, additions, attachments) = Default::default();
    let agent = Agent::find(&Name::like(agent), None).unwrap();
    let marker = Marker("launch".into());
    Launch { agent, env, cwd, marker, additions, attachments }
}

/// What a new daemon makes of it after every `step` lines, with only the last one's bookmark.
fn replay(agent: &str, step: usize) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let launch = launch(agent);
    let spool = folder.path().join(pane_dir::SPOOL);
    let path = folder.path().join("transcript");
    let mut transcript = File::create(&path).unwrap();
    let mut bookmark = "{}".to_owned();
    let mut facts = Vec::new();
    for lines in recording(agent).chunks_mut(step) {
        for line in lines {
            match line {
                Line::Entry(entry) => writeln!(transcript, "{entry}").unwrap(),
                Line::Hook(event) => {
                    if event["transcript_path"].is_string() {
                        event["transcript_path"] = path.to_str().into();
                        event["transcript_bytes"] = path.metadata().unwrap().len().into();
                    }
                    pane_dir::append(folder.path(), event).unwrap();
                }
                Line::Screen { .. } => {}
            }
        }
        let mut tracker: TurnTracker = serde_json::from_str(&bookmark).unwrap();
        // Only the second look finds the end of a transcript that the first has learnt of.
        for _ in 0..2 {
            tracker.read(&launch, &spool, true, &mut facts);
        }
        bookmark = serde_json::to_string(&tracker).unwrap();
    }
    facts.iter().filter_map(in_words).collect()
}

fn in_words(fact: &Fact) -> Option<String> {
    Some(match fact {
        Fact::Delivered => "delivered".into(),
        Fact::Typed { text, .. } => format!("typed {text}"),
        Fact::ToolBegan { title, .. } => format!("began {title}"),
        Fact::ToolEnded { .. } => "ended".into(),
        Fact::PermissionAsked(request) => format!("asked {}", request.title),
        Fact::Output(update) => {
            let update: Value = serde_json::from_str(update.get()).ok()?;
            format!("said {}", update["content"]["text"].as_str()?)
        }
        Fact::TurnEnded(Ending::Failed(_)) => "failed".into(),
        Fact::TurnEnded(ending) => format!("{ending:?}").to_lowercase(),
        _ => return None,
    })
}

#[test]
fn each_agents_hooks_and_transcript_tell_the_same_turns() {
    for agent in AGENTS {
        // Pi never asks, and reports the end of a tool that a stop has ended.
        let (asks, ends) = if agent == "pi" { ("", "ended, ") } else { ("asked touch new, ", "") };
        let turns = [
            "delivered, began ls, ended, said listed, completed",
            "typed say: my own, said my own, completed",
            &format!("delivered, began sleep 600, {ends}cancelled"),
            &format!("delivered, began touch new, {asks}ended, said touched, completed"),
            "delivered, failed",
        ];
        assert_eq!(replay(agent, 1).join(", "), turns.join(", "), "{agent}");
    }
}

/// ONE-OUTCOME.
#[test]
fn a_daemon_that_was_away_for_any_time_misses_nothing_and_repeats_nothing() {
    for agent in AGENTS {
        let at_once = replay(agent, 1);
        for step in 2..=recording(agent).len() {
            assert_eq!(replay(agent, step), at_once, "{agent}, in steps of {step}");
        }
    }
}

fn screens(agent: &str) -> impl Iterator<Item = (String, Screen)> {
    recording(agent).into_iter().filter_map(|line| {
        let Line::Screen { name, cursor, cursor_shown, captured } = line else { return None };
        let rows = screen::rows(&captured);
        Some((name, Screen { cursor, cursor_shown, rows, ..Screen::default() }))
    })
}

#[test]
fn a_draft_is_read_from_the_screen_also_where_the_ui_was_frozen_as_it_drew() {
    for agent in AGENTS {
        let Launch { agent: profile, env, .. } = launch(agent);
        for (name, screen) in screens(agent) {
            let draft_on = |screen| profile.draft_on(screen, &env).map(|draft| draft.text);
            let expected = (name == "with a draft").then(|| "say: my own".into());
            assert_eq!(draft_on(screen.clone()), expected, "{agent} {name}");
            // A hidden cursor otherwise means a dialog in Codex.
            if agent == "codex" {
                let half_drawn = Screen { cursor: (9, 3), cursor_shown: false, ..screen };
                assert_eq!(draft_on(half_drawn), expected, "{name}");
            }
        }
    }
}

#[test]
fn only_an_empty_composer_is_taken_for_one_and_a_dialog_is_never_typed_into() {
    for agent in AGENTS {
        let Launch { agent: profile, env, .. } = launch(agent);
        let composer = |screen| profile.ui().unwrap().composer(&screen, &env);
        let seen: Vec<_> = screens(agent).map(|(name, screen)| (name, composer(screen))).collect();
        let expected = [
            ("at rest".into(), Composer::Empty),
            ("with a draft".into(), Composer::Draft),
            ("at work".into(), Composer::Empty),
            ("asking".into(), Composer::Dialog),
        ];
        assert_eq!(seen, expected[..if agent == "pi" { 3 } else { 4 }], "{agent}");
    }
}
