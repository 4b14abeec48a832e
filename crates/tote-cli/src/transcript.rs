//! A log, as lines that a person can read while they come.

use std::collections::HashMap;

use tote_core::scene::{Tone, describe};
use tote_core::transcript::{Update, said};
use tote_core::{Event, PromptId, Record};

use crate::output::{Stream, Style, brief};

/// The last so many of a tool's output. `--json` has them all.
const OUTPUT_LINES: usize = 10;

pub(crate) struct Printer {
    /// Where everything but the agent's words goes, if anywhere.
    asides: Option<Stream>,
    /// Prompts and housekeeping too, which the sender of one prompt has no need of.
    whole: bool,
    mid_line: bool,
    unprinted: String,
    prompts: HashMap<PromptId, String>,
    /// A call's title often improves right after it begins, so the line waits for what comes next.
    tool: Option<(String, String)>,
    /// Of the calls that have not ended.
    outputs: HashMap<String, String>,
}

impl Printer {
    pub(crate) fn of_log() -> Printer {
        Printer {
            asides: Some(Stream::Out),
            whole: true,
            mid_line: false,
            unprinted: String::new(),
            prompts: HashMap::new(),
            tool: None,
            outputs: HashMap::new(),
        }
    }

    /// Standard output gets the reply alone, so it can be piped.
    pub(crate) fn of_reply() -> Printer {
        Printer {
            asides: Stream::Err.is_terminal().then_some(Stream::Err),
            whole: false,
            ..Printer::of_log()
        }
    }

    pub(crate) fn print(&mut self, record: &Record) {
        match &record.event {
            Event::Update { update } => match said(update) {
                Some(text) => self.print_words(&text),
                None => self.print_update(&Update::read(update)),
            },
            Event::ToolBegan { id, title } => {
                self.tool.take_if(|(pending, _)| pending == id);
                self.flush_tool();
                self.tool = Some((id.clone(), title.clone()));
            }
            Event::Queued { prompt_id, text, not_before: None, .. } => {
                drop(self.prompts.insert(prompt_id.clone(), text.clone()))
            }
            Event::TurnStarted { prompt_id, .. } | Event::Steered { prompt_id, .. }
                if self.whole =>
            {
                let text = self.prompts.remove(prompt_id).unwrap_or_default();
                match prompt_id.is_continuation() {
                    true => self.aside(Style::Dim, format!("· The turn goes on, as {prompt_id}")),
                    false => self.aside(
                        Style::Bold,
                        format!("\n> {}\n", text.trim_end().replace('\n', "\n> ")),
                    ),
                }
            }
            Event::ToolEnded { id } if self.whole => self.print_output(id),
            // The sender of a prompt hears of these in its own way.
            Event::PermissionAsked(_) | Event::AgentReleased { .. } if !self.whole => {}
            Event::TurnEnded { .. } | Event::AgentStarted { .. } | Event::Warning { .. }
                if !self.whole =>
            {
                self.end_line()
            }
            event => describe(event)
                .into_iter()
                .for_each(|(tone, text)| self.aside(style(tone), format!("· {text}"))),
        }
    }

    fn print_words(&mut self, text: &str) {
        if !text.is_empty() {
            self.flush_tool();
            self.unprinted += text;
            self.mid_line = !text.ends_with('\n');
        }
    }

    fn print_output(&mut self, call: &str) {
        let output = self.outputs.remove(call).unwrap_or_default();
        let lines: Vec<&str> = output.trim_end().lines().collect();
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(OUTPUT_LINES));
        if !earlier.is_empty() {
            self.aside(Style::Dim, format!("    … {} lines before", earlier.len()));
        }
        for line in last {
            self.aside(Style::Dim, format!("    {}", line.chars().take(200).collect::<String>()));
        }
    }

    fn print_update(&mut self, update: &Update) {
        if let Some(call) = update.tool_call_id.clone().filter(|_| self.whole) {
            update.add_output(self.outputs.entry(call).or_default());
        }
        if update.status.as_deref() == Some("failed") {
            self.aside(Style::Dim, "  (failed)".into());
        }
        for entry in update.entries.as_array().into_iter().flatten() {
            let mark = if entry["status"] == "completed" { "x" } else { " " };
            self.aside(
                Style::Dim,
                format!("  [{mark}] {}", entry["content"].as_str().unwrap_or_default()),
            );
        }
    }

    fn flush_tool(&mut self) {
        if let Some((_, title)) = self.tool.take() {
            self.aside(Style::Dim, format!("  $ {}", brief(&title, 200)));
        }
    }

    fn aside(&mut self, style: Style, text: String) {
        self.end_line();
        if let Some(stream) = &self.asides {
            stream.line(style, &text);
        }
    }

    /// Call after each batch of records.
    pub(crate) fn flush(&mut self) {
        self.flush_tool();
        Stream::Out.write(Style::Normal, std::mem::take(&mut self.unprinted));
    }

    pub(crate) fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            self.unprinted.push('\n');
        }
        self.flush();
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Quiet | Tone::Move => Style::Dim,
        Tone::Warning => Style::Yellow,
        Tone::Error => Style::Red,
    }
}
