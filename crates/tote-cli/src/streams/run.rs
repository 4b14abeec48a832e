//! Running a command for another machine's `exec`, with pipes or on a terminal.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tote_agents::env::{self, EXEC_VARIABLE, Env};
use tote_link::{Stream, receive, send};
use tote_rpc::{Context, Result};

use super::{BUFFER_BYTES, Input, Job, Output, Size};

/// A terminal stays open while anything in the background has it. Once the command has ended it is
/// read for so long, not counting the time that sending takes, and for no more than it can have
/// held.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
const LAST_OUTPUT_BYTES: u64 = 1 << 20;
/// As a shell has it.
const CANNOT_RUN: u8 = 127;

/// Hangs up on the command's process group, unless the command has ended.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has not been waited for, so the group is still its own.
        if let Some(pid) = self.0.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process_group(pid, Signal::HUP);
        }
    }
}

impl Running {
    async fn exit_code(&mut self) -> Result<u8> {
        let status = self.0.wait().await.context("the command")?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

impl Job {
    /// The program and its arguments. Adds to `env` what marks it as this chat's.
    pub(crate) fn command_line(&self, env: &mut Env) -> (String, Vec<String>) {
        env.insert(EXEC_VARIABLE.into(), self.chat.to_string());
        env.insert("PWD".into(), self.cwd.clone());
        match self.words.split_first() {
            Some((program, args)) => (program.clone(), args.to_vec()),
            None => (env.get("SHELL").map_or("/bin/sh", String::as_str).into(), vec!["-l".into()]),
        }
    }
}

pub(super) async fn run(job: Job, mut stream: Stream) -> Result<()> {
    let folder =
        std::fs::read_dir(&job.cwd).map(drop).map_err(|cause| format!("{}: {cause}", job.cwd));
    send(&mut stream, &folder).await?;
    folder.context("the folder")?;
    let (from, to) = tokio::io::split(stream);
    let to = Mutex::new(to);
    let mut env = env::of_login_shell(&crate::commands::program()?).await;
    // `attach` runs tote by this way, wherever it is installed.
    if let Some(own) = std::env::current_exe().ok().as_deref().and_then(std::path::Path::parent) {
        *env.entry("PATH".into()).or_default() += &format!(":{}", own.display());
    }
    let (program, args) = job.command_line(&mut env);
    let outcome = match job.terminal {
        Some((kind, size)) => {
            env.insert("TERM".into(), kind);
            let command = pty_process::Command::new(&program)
                .args(args)
                .env_clear()
                .envs(env)
                .current_dir(job.cwd);
            on_a_terminal(command, size, from, &to).await
        }
        None => {
            let mut command = Command::new(&program);
            command.args(args).env_clear().envs(env).current_dir(job.cwd);
            with_pipes(command, from, &to).await
        }
    };
    let mut to = to.into_inner();
    if let Err(error) = &outcome {
        send(&mut to, &Output::Err(format!("{program}: {error}\n").into())).await?;
    }
    send(&mut to, &Output::Exit(outcome.unwrap_or(CANNOT_RUN))).await?;
    to.shutdown().await.context("the link")
}

async fn with_pipes(
    mut command: Command,
    from: ReadHalf<Stream>,
    to: &Mutex<WriteHalf<Stream>>,
) -> Result<u8> {
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut running = Running(command.spawn().context("cannot run it")?);
    let (Some(input), Some(out), Some(err)) =
        (running.0.stdin.take(), running.0.stdout.take(), running.0.stderr.take())
    else {
        unreachable!("they are piped")
    };
    let finishing = async {
        tokio::try_join!(pass_on(out, Output::Out, to), pass_on(err, Output::Err, to))?;
        running.exit_code().await
    };
    tokio::select! {
        code = finishing => code,
        error = feed(from, input, |_, _| ()) => Err(error),
    }
}

async fn on_a_terminal(
    command: pty_process::Command,
    size: Size,
    from: ReadHalf<Stream>,
    to: &Mutex<WriteHalf<Stream>>,
) -> Result<u8> {
    let (terminal, its_end) = pty_process::open().context("cannot open a terminal")?;
    let (mut output, input) = terminal.into_split();
    let resize = |input: &pty_process::OwnedWritePty, size: Size| {
        drop(input.resize(pty_process::Size::new(size.rows, size.columns)))
    };
    resize(&input, size);
    let mut running = Running(command.spawn(its_end).context("cannot run it")?);
    let showing = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = tokio::select! {
                biased;
                _ = running.exit_code() => break,
                read = output.read(&mut buffer) => read,
            };
            // A terminal whose last process has gone gives an error in place of an end.
            let Ok(count @ 1..) = read else { break };
            send(&mut *to.lock().await, &Output::Out(buffer[..count].to_vec())).await?;
        }
        let mut rest = Vec::new();
        let mut last_output = (&mut output).take(LAST_OUTPUT_BYTES);
        let _ = tokio::time::timeout(LAST_OUTPUT_WAIT, last_output.read_to_end(&mut rest)).await;
        pass_on(&rest[..], Output::Out, to).await?;
        running.exit_code().await
    };
    tokio::select! {
        code = showing => code,
        error = feed(from, input, resize) => Err(error),
    }
}

async fn pass_on(
    mut from: impl AsyncRead + Unpin,
    kind: fn(Vec<u8>) -> Output,
    to: &Mutex<WriteHalf<Stream>>,
) -> Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        send(&mut *to.lock().await, &kind(buffer[..count].to_vec())).await?;
    }
    Ok(())
}

/// Returns only when the other machine has gone.
async fn feed<W: AsyncWrite + Unpin>(
    mut from: ReadHalf<Stream>,
    input: W,
    resize: impl Fn(&W, Size),
) -> tote_rpc::Error {
    let mut input = Some(input);
    loop {
        match (receive(&mut from).await, &mut input) {
            // A command need not read its input.
            (Ok(Input::Bytes(bytes)), Some(input)) => drop(input.write_all(&bytes).await),
            (Ok(Input::Resize(size)), Some(input)) => resize(input, size),
            (Ok(_), _) => input = None,
            (Err(error), _) => return error.into(),
        }
    }
}
