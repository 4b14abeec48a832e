//! `ports`. FAR-SIDE-IS-A-GUEST: the other machine only names ports, which are listened on here on
//! loopback, and only while this command runs.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tote_core::ChatId;
use tote_rpc::api::{self, HERE, Port, Route};
use tote_rpc::{Calls, Code, Context, Result};

use super::machine::route_of;
use crate::connection::{Patient, Tote, patiently};
use crate::output::{Stream, Style, brief, say, warn};
use crate::streams::{self, MAX_STREAMS, Purpose, Streams};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const MAX_PORTS: usize = 64;

/// Serve a chat's ports on this machine's loopback, until Ctrl-C
#[derive(Args)]
#[command(after_help = "Example:\n  tote ports web\n  tote ports web 5173 5432:15432")]
pub(crate) struct Ports {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// Only these, whoever listens on them there [default: all that the chat's tools listen on]
    #[arg(value_name = "PORT[:LOCAL]", value_parser = pair)]
    ports: Vec<(u16, Option<u16>)>,
}

/// Where connections go. None for this machine.
type Destination = Arc<Mutex<Option<Far>>>;

struct Far {
    machine: String,
    route: Route,
    link: Option<Streams>,
}

/// Listens until it is dropped.
struct Forward {
    local: u16,
    _listeners: JoinSet<()>,
}

struct Forwarder<'a> {
    tote: &'a Tote,
    chat: ChatId,
    chosen: BTreeMap<u16, Option<u16>>,
    destination: Destination,
    machine: String,
    /// By the port on the chat's machine. One stays when its server ends, for the next to use.
    forwards: BTreeMap<u16, Forward>,
    announced: Vec<u16>,
}

fn pair(word: &str) -> Result<(u16, Option<u16>), &'static str> {
    let number = |text: &str| {
        text.parse().ok().filter(|port| *port > 0).ok_or("write a port such as 3000, or 3000:8080")
    };
    match word.split_once(':') {
        Some((port, local)) => Ok((number(port)?, Some(number(local)?))),
        None => Ok((number(word)?, None)),
    }
}

impl Ports {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = super::exec::reachable(tote, self.chat).await?;
        let mut forwarder = Forwarder {
            tote,
            chat: chat.id,
            chosen: self.ports.into_iter().collect(),
            destination: Destination::default(),
            machine: HERE.into(),
            forwards: BTreeMap::new(),
            announced: Vec::new(),
        };
        if !tote.json {
            Stream::Err.line(
                Style::Dim,
                format_args!("Serving {}'s ports as they open. Ctrl-C ends it.", chat.name),
            );
        }
        match patiently(None, "", forwarder.follow()).await {
            Err(error) if error.code == Code::Interrupted => {
                std::process::exit(error.code.exit_status().into())
            }
            outcome => outcome,
        }
    }
}

impl Forwarder<'_> {
    async fn follow(&mut self) -> Result<()> {
        let mut has_complained = false;
        loop {
            match self.look().await {
                Ok(()) => has_complained = false,
                Err(error)
                    if matches!(error.code, Code::Unreachable | Code::Busy | Code::Moved) =>
                {
                    if !has_complained && !self.tote.json {
                        warn(format_args!("{error}; still trying"));
                    }
                    has_complained = true;
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn look(&mut self) -> Result<()> {
        let daemon = Patient(self.tote);
        let chat = self.chat.to_string();
        let open = daemon.call(&api::Ports { chat: chat.clone() }).await?;
        let view = daemon.call(&api::Show { chat }).await?;
        if view.status != tote_core::Status::Unreachable && view.machine != self.machine {
            // The ports may be those of the machine that it has left.
            return self.turn_to(view.machine).await;
        }
        let process =
            |port: u16| open.iter().find(|open| open.port == port).map(|open| open.process.clone());
        let wanted: Vec<u16> = match self.chosen.is_empty() {
            true => open
                .iter()
                .map(|Port { port, .. }| *port)
                .filter(|port| *port > 0)
                .take(MAX_PORTS)
                .collect(),
            false => self.chosen.keys().copied().collect(),
        };
        if self.forwards.len() >= MAX_PORTS {
            self.forwards.retain(|port, _| wanted.contains(port));
            self.announced.retain(|port| wanted.contains(port));
        }
        for port in wanted {
            if !self.announced.contains(&port) {
                let local = self.serve(port).await?;
                self.announce(port, local, process(port))?;
            }
        }
        Ok(())
    }

    async fn turn_to(&mut self, machine: String) -> Result<()> {
        let far = match machine == HERE {
            true => None,
            false => Some(Far {
                route: route_of(self.tote, &machine).await?,
                machine: machine.clone(),
                link: None,
            }),
        };
        // The chat's own servers will want their numbers.
        self.forwards.retain(|port, forward| far.is_some() || *port != forward.local);
        *self.destination.lock().await = far;
        self.machine = machine;
        self.announced = Vec::new();
        Ok(())
    }

    /// Returns the port here.
    async fn serve(&mut self, port: u16) -> Result<u16> {
        let chosen = self.chosen.get(&port).copied().flatten();
        if let Some(forward) = self.forwards.get(&port) {
            return Ok(forward.local);
        } else if self.machine == HERE && chosen.is_none_or(|local| local == port) {
            return Ok(port);
        }
        let listeners = match (listen(chosen.unwrap_or(port)).await, chosen) {
            (Ok(listeners), _) => listeners,
            (Err(cause), Some(local)) => {
                return Err(Code::Failed
                    .error(format!("cannot listen on port {local}: {cause}"))
                    .hint("choose another, or leave it out"));
            }
            (Err(_), None) => listen(0).await.context("listening on loopback")?,
        };
        let local = listeners[0].local_addr().context("listening on loopback")?.port();
        let accepting =
            listeners.into_iter().map(|listener| accept(listener, port, self.destination.clone()));
        self.forwards.insert(port, Forward { local, _listeners: accepting.collect() });
        Ok(local)
    }

    fn announce(&mut self, port: u16, local: u16, process: Option<String>) -> Result<()> {
        self.announced.push(port);
        let url = format!("http://localhost:{local}");
        let line = json!({
            "port": port,
            "local": local,
            "url": url,
            "machine": self.machine,
            "process": process,
        });
        self.tote.report(line, |_| {
            let process =
                process.map(|name| format!(" ({})", brief(&name, 30))).unwrap_or_default();
            let place =
                if self.machine == HERE { HERE.into() } else { format!("on {}", self.machine) };
            say(format_args!("{url}  is port {port} {place}{process}"))
        })
    }
}

/// On both addresses of `localhost`, where the machine has both.
async fn listen(port: u16) -> std::io::Result<Vec<TcpListener>> {
    // On macOS, binding loopback would succeed beside a server on all addresses, and hide it.
    if port > 0 && streams::connect_to_loopback(port).await.is_ok() {
        return Err(ErrorKind::AddrInUse.into());
    }
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let second = TcpListener::bind((Ipv6Addr::LOCALHOST, first.local_addr()?.port())).await;
    Ok([first].into_iter().chain(second).collect())
}

async fn accept(listener: TcpListener, port: u16, destination: Destination) {
    static OPEN: Semaphore = Semaphore::const_new(MAX_STREAMS);
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(LOOK_EVERY).await;
            continue;
        };
        let Ok(permit) = OPEN.try_acquire() else {
            warn(format_args!("a connection to port {port} was refused: {MAX_STREAMS} are open"));
            continue;
        };
        let destination = destination.clone();
        tokio::spawn(async move {
            forward(client, port, destination).await;
            drop(permit);
        });
    }
}

/// A connection that cannot be passed on is closed.
async fn forward(mut client: TcpStream, port: u16, destination: Destination) -> Option<()> {
    client.set_nodelay(true).ok()?;
    // A link that has died shows that only when it is used, so there is a second try.
    for _ in 0..2 {
        let Some(link) = link_to(&destination).await.ok()? else {
            streams::join(&mut client, &mut streams::connect_to_loopback(port).await.ok()?).await;
            break;
        };
        match link.open(&Purpose::Port(port)).await {
            Ok(stream) => {
                streams::join(&mut client, &mut stream.ok()?).await;
                break;
            }
            Err(_) => drop(destination.lock().await.as_mut()?.link.take_if(|known| *known == link)),
        }
    }
    Some(())
}

async fn link_to(destination: &Destination) -> Result<Option<Streams>> {
    let Some(far) = &mut *destination.lock().await else { return Ok(None) };
    if far.link.is_none() {
        far.link = Some(Streams::dial(&far.machine, &far.route).await?);
    }
    Ok(far.link.clone())
}
