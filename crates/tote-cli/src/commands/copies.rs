//! `fork`, `export` and `import`.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tote_core::{Name, SessionId};
use tote_rpc::{Code, Context, Result, api};

use crate::connection::Tote;
use crate::follow::Tail;
use crate::output::{say, with_tilde};

const EXPORT_START: &[u8] = br#"{"toteExport":"#;

/// Start another chat from this one's past, in the same folder
#[derive(Args)]
#[command(after_help = "Example:\n  tote fork parser other-idea")]
pub(crate) struct Fork {
    #[arg(value_parser = super::chat)]
    chat: String,
    name: Name,
}

/// Save a chat and the agent's memory of it, without its folder
#[derive(Args)]
#[command(after_help = "Example:\n  tote export parser parser.tote")]
pub(crate) struct Export {
    #[arg(value_parser = super::chat)]
    chat: String,
    file: PathBuf,
}

/// Make a fork of an exported chat, in this folder
#[derive(Args)]
#[command(after_help = "Example:\n  tote import parser.tote")]
pub(crate) struct Import {
    file: PathBuf,
    /// [default: the one it had]
    #[arg(long)]
    name: Option<Name>,
}

impl Fork {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        tote.report(tote.call(&api::Fork { chat: self.chat, name: self.name }).await?, |chat| {
            say(format_args!("Forked into {}, which works in the same folder.", chat.name))
        })
    }
}

/// What an export's header says of a large session: the name and length of each file.
#[derive(serde::Deserialize)]
struct SessionInParts {
    session: Option<SessionId>,
    #[serde(default)]
    parts: Vec<(String, u64)>,
}

impl Export {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = tote.call(&api::Show { chat: self.chat }).await?;
        let path = place_for(&self.file)?;
        let draft =
            tempfile::NamedTempFile::new_in(path.with_file_name("")).context(path.display())?;
        let mut out = BufWriter::new(&draft);
        let mut tail = Tail::new(tote, chat.id.clone(), 0);
        let header = tote.call(&api::ExportInParts { chat: chat.id.to_string() }).await?;
        writeln!(out, "{header}").context(path.display())?;
        let SessionInParts { session, parts } =
            serde_json::from_value(header).context("the export")?;
        if let Some(session) = session {
            for (name, end) in parts {
                let chat = chat.id.to_string();
                let session = session.clone();
                let mut request = api::ExportPart { chat, session, name, offset: 0, end };
                while request.offset < end {
                    let part = tote.call(&request).await?;
                    request.offset += part.length.max(1);
                    writeln!(out, "{}", json!(part)).context(path.display())?;
                }
            }
        }
        let mut end = u64::MAX;
        while tail.after < end {
            let page = tail.page().await?;
            end = end.min(page.last_seq);
            page.records
                .iter()
                .try_for_each(|record| writeln!(out, "{record}"))
                .context(path.display())?;
        }
        out.into_inner().context(path.display())?;
        draft.persist(&path).context(path.display())?;
        tote.report(json!({"file": path.to_string_lossy(), "records": tail.after}), |_| {
            say(format_args!("Exported {} to {}.", chat.name, self.file.display()))
        })
    }
}

/// Past any symlink, because the export is renamed into its place.
fn place_for(file: &Path) -> Result<PathBuf> {
    let path = file.canonicalize().or_else(|_| std::path::absolute(file)).context("FILE")?;
    let (why, hint) = if file == "-" {
        ("would be standard output", "an export needs a file; give its name")
    } else if !path.with_file_name("").is_dir() {
        ("is in no folder that exists", "make the folder first")
    } else if holds_other_work(&path) {
        ("exists, and is not an export", "give another name, or delete it first")
    } else {
        return Ok(path);
    };
    Err(Code::Usage.error(format!("{} {why}", file.display())).hint(hint))
}

/// Only an empty file or an earlier export may be replaced.
fn holds_other_work(path: &Path) -> bool {
    let Ok(meta) = path.symlink_metadata() else { return false };
    let mut start = Vec::new();
    let mut read = || File::open(path)?.take(EXPORT_START.len() as u64).read_to_end(&mut start);
    !meta.is_file() || read().is_err() || !EXPORT_START.starts_with(&start)
}

impl Import {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let path = std::path::absolute(self.file).context("FILE")?.to_string_lossy().into();
        tote.report(
            tote.call(&api::Import { path, name: self.name, cwd: super::this_folder()? }).await?,
            |chat| {
                say(format_args!("Imported {}, to work in {}.", chat.name, with_tilde(&chat.cwd)))
            },
        )
    }
}
