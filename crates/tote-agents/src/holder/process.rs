//! `tote hold`, the holder's own process. It understands nothing of what it passes on.

use std::collections::VecDeque;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Child;
use tokio::time::{Instant, sleep_until};
use tote_rpc::wire;

use super::{Command, EXITED, Exit, Greeting, Setup, VERSION};
use crate::tree::{MARKER_VARIABLE, Marker, Tree};

/// With no daemon, an agent that has written this much waits.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// It also waits for a daemon that is this far behind.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// Past this, what a daemon has read and never stored is dropped, and no other can take it up.
const MAX_UNSTORED_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 32 << 10;
/// An agent that floods would wake this process and the daemon for each of its lines, so they are
/// left to gather for so long. The runtime's own timers are too coarse for that.
const GATHER_FOR: Duration = Duration::from_micros(200);
const STDERR_KEPT_BYTES: usize = 4096;
/// A tool may keep the agent's pipes open after its death. What is in them is read first.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(500);

/// The agent's output, from the first byte that may not be stored yet.
#[derive(Default)]
struct Spool {
    start: u64,
    bytes: VecDeque<u8>,
}

impl Spool {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Some or all of what follows `place`.
    fn after(&self, place: u64) -> &[u8] {
        let (skipped, (front, back)) = ((place - self.start) as usize, self.bytes.as_slices());
        if skipped < front.len() { &front[skipped..] } else { &back[skipped - front.len()..] }
    }

    fn drop_before(&mut self, place: u64) {
        let place = place.clamp(self.start, self.end());
        self.bytes.drain(..(place - self.start) as usize);
        self.start = place;
        if self.bytes.is_empty() {
            self.bytes.shrink_to(READ_BYTES);
        }
    }
}

struct Commands {
    source: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
}

impl Commands {
    /// None at the end. A line that its daemon's death cut short does not count.
    async fn next(&mut self) -> Option<String> {
        self.source.read_until(b'\n', &mut self.line).await.ok()?;
        let mut line = String::from_utf8(std::mem::take(&mut self.line)).ok()?;
        (line.pop()? == '\n').then_some(line)
    }
}

struct Daemon {
    commands: Commands,
    output: OwnedWriteHalf,
    /// How far it has been sent the output. None until it has asked for any.
    sent: Option<u64>,
}

struct Holding {
    pid: Option<u32>,
    spool: Spool,
    /// Bounded by the chat, which has one prompt and its steers outstanding.
    input: VecDeque<u8>,
    memo: String,
    stderr: VecDeque<u8>,
    status: Option<ExitStatus>,
    has_exited: bool,
    daemon: Option<Daemon>,
    alone_since: Instant,
}

/// Runs until a daemon dismisses it, or none has been there for its timeout.
pub fn hold() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let setup: Setup = serde_json::from_reader(io::stdin().lock())?;
    runtime.block_on(async {
        let started = start(&setup);
        let problem = started.as_ref().err().map(ToString::to_string);
        let _ = writeln!(io::stdout(), "{}", problem.unwrap_or_default());
        let outcome = async { serve(&setup, started?).await }.await;
        let _ = std::fs::remove_file(&setup.socket);
        outcome
    })
}

fn start(setup: &Setup) -> io::Result<(UnixListener, Child)> {
    if setup.version > VERSION {
        return Err(io::Error::other(
            "the daemon is newer than the tote program: run `tote daemon restart`",
        ));
    }
    // It gets its name only once it has its mode.
    let draft = setup.socket.with_extension("new");
    let listener = UnixListener::bind(&draft)?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    std::fs::rename(draft, &setup.socket)?;
    let mut agent = tokio::process::Command::new(&setup.program);
    agent
        .args(&setup.args)
        .env(MARKER_VARIABLE, &setup.marker)
        .current_dir(&setup.cwd)
        .process_group(0);
    Ok((
        listener,
        agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?,
    ))
}

async fn serve(setup: &Setup, (listener, mut agent): (UnixListener, Child)) -> io::Result<()> {
    let mut stdin = agent.stdin.take();
    let mut stdout = agent.stdout.take();
    let mut stderr = agent.stderr.take();
    let mut state = Holding::new(agent.id());
    let mut said = vec![0; READ_BYTES];
    let mut complained = [0; 1024];
    let mut give_up_at = None;
    let mut last_read = Instant::now();
    loop {
        if stdin.is_none() {
            state.input.clear();
        }
        let has_room = state.has_room();
        let is_over = state.status.is_some() && stdout.is_none() && stderr.is_none();
        if !state.has_exited && (is_over || give_up_at.is_some_and(|at| at <= Instant::now())) {
            state.note_exit();
            stdin = None;
            stdout = None;
            stderr = None;
        } else if state.status.is_some() || stdout.is_none() {
            // Its last words wait for as long as there is no room for them.
            give_up_at = has_room.then(|| give_up_at.unwrap_or(Instant::now() + LAST_WORDS_WAIT));
        }
        let Holding { spool, input, daemon, status, has_exited, alone_since, .. } = &mut state;
        let is_running = status.is_none();
        let time_left = setup.timeout.saturating_sub(alone_since.elapsed());
        let last_words_end = give_up_at.filter(|_| !*has_exited);
        let (commands, unsent) = daemon.as_mut().map(|daemon| daemon.halves(spool)).unzip();
        let is_alone = commands.is_none();
        let writing = stdin
            .as_mut()
            .filter(|_| !input.is_empty())
            .map(|pipe| pipe.write(input.as_slices().0));
        let reading = stdout.as_mut().filter(|_| has_room).map(|pipe| pipe.read(&mut said));
        tokio::select! {
            // In this order, so that a new daemon's greeting has the last one's final input.
            biased;
            Some(line) = OptionFuture::from(commands.map(Commands::next)) => match line {
                Some(line) if Command::parse(&line) == Some(Command::Quit) => return Ok(()),
                Some(line) => state.obey(&line),
                None => state.lose_daemon(),
            },
            Some(written) =
                OptionFuture::from(unsent.flatten().map(|(to, bytes)| to.write(bytes))) => {
                state.note_sent(written);
            }
            Some(written) = OptionFuture::from(writing) => match written {
                Ok(count) => drop(state.input.drain(..count)),
                Err(_) => stdin = None,
            },
            status = agent.wait(), if is_running => state.status = Some(status?),
            Ok((stream, _)) = listener.accept() => state.greet(stream).await,
            Some(()) = OptionFuture::from(last_words_end.map(sleep_until)) => {}
            () = tokio::time::sleep(time_left), if is_alone => {
                Tree::new(Marker(setup.marker.clone()), agent.id()).end().await;
                return Ok(());
            }
            Some(read) =
                OptionFuture::from(reading) => match read {
                Ok(count @ 1..) => {
                    state.spool.bytes.extend(&said[..count]);
                    if count < READ_BYTES && last_read.elapsed() < GATHER_FOR {
                        std::thread::sleep(GATHER_FOR);
                    }
                    last_read = Instant::now();
                }
                Ok(0) | Err(_) => stdout = None,
            },
            Some(read) = OptionFuture::from(stderr.as_mut().map(|pipe| pipe.read(&mut complained)))
            => match read {
                Ok(count @ 1..) => state.keep_stderr(&complained[..count]),
                Ok(0) | Err(_) => stderr = None,
            },
        }
    }
}

type Unsent<'a> = Option<(&'a mut OwnedWriteHalf, &'a [u8])>;

impl Daemon {
    fn halves<'a>(&'a mut self, spool: &'a Spool) -> (&'a mut Commands, Unsent<'a>) {
        let unsent = self.sent.map(|sent| spool.after(sent)).filter(|bytes| !bytes.is_empty());
        (&mut self.commands, unsent.map(|bytes| (&mut self.output, bytes)))
    }
}

impl Holding {
    fn new(pid: Option<u32>) -> Holding {
        Holding {
            pid,
            spool: Spool::default(),
            input: VecDeque::new(),
            memo: String::new(),
            stderr: VecDeque::new(),
            status: None,
            has_exited: false,
            daemon: None,
            alone_since: Instant::now(),
        }
    }

    fn has_room(&self) -> bool {
        match self.daemon.as_ref().and_then(|daemon| daemon.sent) {
            Some(sent) => self.spool.end() - sent < MAX_UNSENT_BYTES as u64,
            None => self.spool.bytes.len() < MAX_KEPT_BYTES,
        }
    }

    async fn greet(&mut self, stream: UnixStream) {
        let greeting = Greeting {
            version: VERSION,
            pid: self.pid,
            start: self.spool.start,
            has_exited: self.has_exited,
            memo: self.memo.clone(),
        };
        let (commands, mut output) = stream.into_split();
        if output.write_all(format!("{}\n", wire::raw(&greeting)).as_bytes()).await.is_ok() {
            self.daemon = Some(Daemon {
                commands: Commands { source: BufReader::new(commands), line: Vec::new() },
                output,
                sent: None,
            });
        }
    }

    fn obey(&mut self, line: &str) {
        let Some(daemon) = &mut self.daemon else { return };
        match Command::parse(line) {
            Some(Command::From(place)) => {
                daemon.sent = Some(place.clamp(self.spool.start, self.spool.end()))
            }
            Some(Command::Stored(place)) => {
                self.spool.drop_before(place.min(daemon.sent.unwrap_or(0)))
            }
            Some(Command::Input { memo, line }) => {
                self.memo = memo.into();
                if !line.is_empty() && !self.has_exited {
                    self.input.shrink_to_fit();
                    self.input.extend(line.bytes().chain([b'\n']));
                }
            }
            Some(Command::Quit) | None => {}
        }
    }

    fn note_sent(&mut self, written: io::Result<usize>) {
        let (Ok(count), Some(Daemon { sent: Some(sent), .. })) = (written, &mut self.daemon) else {
            return self.stop_sending();
        };
        *sent += count as u64;
        self.spool.drop_before(sent.saturating_sub(MAX_UNSTORED_BYTES as u64));
    }

    /// Its last commands are still read.
    fn stop_sending(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            daemon.sent = None;
        }
    }

    fn lose_daemon(&mut self) {
        self.daemon = None;
        self.alone_since = Instant::now();
    }

    fn keep_stderr(&mut self, bytes: &[u8]) {
        self.stderr.extend(bytes);
        self.stderr.drain(..self.stderr.len().saturating_sub(STDERR_KEPT_BYTES));
    }

    fn note_exit(&mut self) {
        let stderr = String::from_utf8_lossy(self.stderr.make_contiguous()).trim().into();
        let exit = Exit { status: self.status.map(|status| status.to_string()), stderr };
        let line = wire::request(None, EXITED, &wire::raw(&exit));
        self.spool.bytes.extend([b'\n'].into_iter().chain(line.bytes()));
        self.has_exited = true;
    }
}
