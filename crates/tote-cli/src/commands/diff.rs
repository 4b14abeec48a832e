//! `diff`.

use std::io::Write;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use tote_rpc::api::{self, FileChange, Reviewed};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::output::{Stream, Style, warn};

/// Show what a chat has changed: since it left here, or else since it began
#[derive(Args)]
#[command(after_help = "Example:\n  tote diff parser\n  tote diff parser --patch")]
pub(crate) struct Diff {
    #[arg(value_parser = super::chat)]
    pub chat: String,
    /// The changes themselves, as git shows them, with untracked files
    #[arg(long, short)]
    pub patch: bool,
    /// Its commits, and how much each file has changed [default]
    #[arg(long, conflicts_with = "patch")]
    pub stat: bool,
}

impl Diff {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let review =
            tote.call(&api::Review { chat: self.chat, patch: self.patch, whole: false }).await?;
        if tote.json {
            return if self.patch || self.stat {
                tote.report(review, drop)
            } else {
                tote.report(review.files, drop)
            };
        }
        if review.patch_is_cut {
            let way_out = "git can show more in the chat's folder, which `tote sync` brings here";
            // A program would take a part of it for the whole.
            if !Stream::Out.is_terminal() {
                return Err(Code::Refused.error("the patch has over 16 MiB").hint(way_out));
            }
            warn(format_args!("the patch ends at its limit of 16 MiB; {way_out}"));
        }
        if self.patch && !review.too_large.is_empty() {
            let names = tote_core::scene::some_of(&review.too_large);
            warn(format_args!("the patch leaves these out for their size: {names}"));
        }
        match &review.patch {
            // For `git apply`, and for anything else that is no person.
            Some(patch) if !Stream::Out.is_terminal() => {
                let exact = review.exact_patch.map(|text| BASE64_STANDARD.decode(text)).transpose();
                Stream::Out
                    .bytes(exact.context("the patch")?.as_deref().unwrap_or(patch.as_bytes()));
            }
            Some(patch) => {
                page(&(summary(&review) + "\n" + &patch.lines().map(coloured).collect::<String>()))
            }
            None => Stream::Out.raw(&summary(&review)),
        }
        Ok(())
    }
}

fn summary(review: &Reviewed) -> String {
    let out = Stream::Out;
    let mut text = String::new();
    if !review.commits.is_empty() {
        let branch =
            review.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        text += &out.styled(
            Style::Bold,
            format_args!("{}{branch}\n", count(review.commit_count as usize, "commit")),
        );
        for commit in &review.commits {
            text += &out.styled(Style::Yellow, format_args!("  {} ", commit.id));
            text += &out.styled(Style::Normal, format_args!("{}\n", commit.subject));
        }
        if let older @ 1.. = review.commit_count.saturating_sub(review.commits.len() as u64) {
            text += &format!("  and {older} older\n");
        }
        text += "\n";
    }
    let width =
        review.files.iter().map(|file| file.path.chars().count()).max().unwrap_or(0).min(60);
    for FileChange { path, change, added, removed } in &review.files {
        text += &out.styled(Style::Normal, format_args!("{change:8} {path:width$}"));
        if let Some((added, removed)) = added.zip(*removed) {
            text += &out.styled(Style::Green, format_args!("  +{added}"));
            text += &out.styled(Style::Red, format_args!(" -{removed}"));
        }
        text += "\n";
    }
    let total = |lines: fn(&FileChange) -> Option<u64>| {
        review.files.iter().filter_map(lines).fold(0, u64::saturating_add)
    };
    text + &match review.files.len() {
        0 => "No file has changed.\n".into(),
        files => format!(
            "{}, +{} -{}\n",
            count(files, "file"),
            total(|file| file.added),
            total(|file| file.removed)
        ),
    }
}

pub(super) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn coloured(line: &str) -> String {
    let style = match line.as_bytes() {
        _ if ["diff ", "+++ ", "--- ", "index "].iter().any(|start| line.starts_with(start)) => {
            Style::Bold
        }
        [b'+', ..] => Style::Green,
        [b'-', ..] => Style::Red,
        [b'@', ..] => Style::Cyan,
        _ => Style::Normal,
    };
    Stream::Out.styled(style, line) + "\n"
}

fn page(text: &str) {
    let env = tote_agents::env::current();
    let pager =
        env.get("PAGER").cloned().or(tote_agents::env::find("less", &env).map(|_| "less".into()));
    let start = |pager: String| {
        let mut command = Command::new("sh");
        command.args(["-c", &pager]).env("LESS", env.get("LESS").map_or("FRX", String::as_str));
        command.stdin(Stdio::piped()).spawn().ok()
    };
    let Some(mut pager) = pager.filter(|pager| !pager.is_empty()).and_then(start) else {
        return Stream::Out.raw(text);
    };
    // A reader may quit before the end.
    let _ = pager.stdin.take().expect("it is piped").write_all(text.as_bytes());
    let _ = pager.wait();
}
