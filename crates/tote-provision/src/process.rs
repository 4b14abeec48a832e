//! Running another program to its end, within a limit.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use tote_rpc::{Code, Context, Result};

const MAX_COMPLAINT_CHARS: usize = 2000;

pub(crate) struct Said {
    pub out: String,
    pub err: String,
}

/// If it fails, the error has its own last words.
pub(crate) async fn run(command: Command, input: Stdio, limit: Duration) -> Result<Said> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(command);
    let running = command.stdin(input).kill_on_drop(true).output();
    let Ok(output) = tokio::time::timeout(limit, running).await else {
        let limit = humantime::format_duration(limit);
        return Err(Code::Timeout.error(format!("{program} did not end within {limit}")));
    };
    let output = output.context(format_args!("running {program}"))?;
    let [out, err] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if output.status.success() {
        return Ok(Said { out, err });
    }
    let surplus = err.trim().chars().count().saturating_sub(MAX_COMPLAINT_CHARS);
    Err(Code::Failed.error(match err.trim() {
        "" => format!("{program} ended with {}", output.status),
        complaint => complaint.chars().skip(surplus).collect(),
    }))
}

/// Standard input that holds these bytes.
pub fn text_input(text: impl AsRef<[u8]>) -> Result<Stdio> {
    let mut file = tempfile::tempfile().context("a temporary file")?;
    file.write_all(text.as_ref()).and_then(|()| file.rewind()).context("a temporary file")?;
    Ok(file.into())
}
