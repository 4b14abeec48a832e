//! `exec`.

use std::io::{IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use rustix::termios;
use tokio::io::WriteHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tote_core::Status;
use tote_link::Stream;
use tote_rpc::api::{self, ChatView, HERE};
use tote_rpc::{Code, Context, Result};

use super::attach::has_terminal;
use super::machine::route_of;
use crate::connection::Tote;
use crate::streams::{BUFFER_BYTES, Input, Job, Output, Purpose, Size, Streams};
use crate::terminal;

/// Run a command, or a shell, in a chat's folder, wherever that is
#[derive(Args)]
#[command(after_help = "Example:\n  tote exec parser\n  tote exec parser -- git log --oneline\n  \
                        tote exec parser -- sh -c 'make | tail'")]
pub(crate) struct Exec {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// No shell reads it. tote exits as it does
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = reachable(tote, self.chat).await?;
        let kind = std::env::var("TERM").unwrap_or("xterm".into());
        let terminal = has_terminal().then(|| (kind, size()));
        let job = Job { chat: chat.id, cwd: chat.cwd, words: self.command, terminal };
        if chat.machine == HERE {
            return run_here(&job);
        }
        let link = Streams::dial(&chat.machine, &route_of(tote, &chat.machine).await?).await?;
        let raw = job.terminal.as_ref().map(|_| terminal::Saved::and_make_raw());
        let stream = link
            .open(&Purpose::Command(job))
            .await?
            .context(format_args!("on {}", chat.machine))?;
        let (mut from, to) = tokio::io::split(stream);
        tokio::spawn(send_input(to, raw.is_some()));
        let code = loop {
            let written = match tote_link::receive(&mut from).await? {
                Output::Out(bytes) => {
                    std::io::stdout().write_all(&bytes).and_then(|()| std::io::stdout().flush())
                }
                Output::Err(bytes) => std::io::stderr().write_all(&bytes),
                Output::Exit(code) => break code,
            };
            match written {
                // As if by SIGPIPE: the reader, such as `head`, has had enough.
                Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => break 141,
                written => written.context("writing the command's output")?,
            }
        };
        drop(raw);
        std::process::exit(code.into())
    }
}

pub(super) async fn reachable(tote: &Tote, chat: String) -> Result<ChatView> {
    let chat = tote.call(&api::Locate { chat }).await?;
    if chat.status == Status::Unreachable {
        let problem = format!("the machine that has {} cannot be reached", chat.name);
        return Err(Code::Unreachable.error(problem).hint("`tote machine ls` says why"));
    }
    Ok(chat)
}

fn run_here(job: &Job) -> Result<()> {
    std::env::set_current_dir(&job.cwd).context(&job.cwd)?;
    let mut env = api::Env::new();
    env.extend(std::env::var("SHELL").map(|shell| ("SHELL".into(), shell)));
    let (program, args) = job.command_line(&mut env);
    let cause = Command::new(&program).args(args).envs(env).exec();
    eprintln!("{program}: cannot run it: {cause}");
    std::process::exit(127)
}

fn size() -> Size {
    let size = termios::tcgetwinsize(std::io::stdout()).ok();
    size.map_or(Size { rows: 24, columns: 80 }, |size| Size {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

async fn send_input(mut to: WriteHalf<Stream>, is_terminal: bool) -> Result<()> {
    let (typed, mut input) = mpsc::channel(1);
    std::thread::spawn(move || {
        // A job in the background would be stopped for reading the terminal.
        let is_ours = || termios::tcgetpgrp(std::io::stdin()) == Ok(rustix::process::getpgrp());
        let mut buffer = vec![0; BUFFER_BYTES];
        while (!std::io::stdin().is_terminal() || is_ours())
            && let Ok(count @ 1..) = std::io::stdin().read(&mut buffer)
            && typed.blocking_send(Input::Bytes(buffer[..count].to_vec())).is_ok()
        {}
        typed.blocking_send(Input::End)
    });
    let mut resized = signal(SignalKind::window_change()).context("signals")?;
    loop {
        let next = tokio::select! {
            Some(next) = input.recv() => next,
            Some(()) = resized.recv(), if is_terminal => Input::Resize(size()),
            else => return Ok(()),
        };
        tote_link::send(&mut to, &next).await?;
    }
}
