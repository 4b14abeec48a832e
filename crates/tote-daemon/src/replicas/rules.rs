//! SAME-RULES: sending the person's rules ahead of a chat. They go only from the machine that
//! dialled.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};
use tote_agents::env::Env;
use tote_agents::{Agent, Gathered, Received, Rules, Travelling};
use tote_core::{ChatId, Host, MachineId, Name};
use tote_link::{Connection, Packed, Stream};
use tote_rpc::{Code, Context, Result};

use crate::blocking;
use crate::chats::{Here, Slot};
use crate::links::Link;
use crate::protocol::WriteRules;
use crate::route::Caller;

const BATCH_BYTES: u64 = 1 << 20;
/// A file that changes as it is sent is sent again.
const MAX_OFFERS: usize = 3;

/// What goes to the other machine, packed. Rules and their files are described in JSON.
#[derive(Serialize, Deserialize)]
enum Message {
    /// The answer has the numbers of the files that it lacks. With none, it has taken the rules.
    Offer(String),
    Files(MachineId, Vec<(String, BString)>),
}

/// What the rules of one launch depend on.
struct Launch {
    agent: Agent,
    env: Env,
    host: Host,
    flags: Vec<String>,
    cwd: PathBuf,
    /// The folder that travels, unless the files stay.
    root: Option<PathBuf>,
}

impl Launch {
    async fn gather(self, here: &Arc<Here>) -> Result<Gathered> {
        let Launch { agent, env, host, flags, cwd, root } = self;
        let machine = here.clone();
        let read = move || {
            let with_includes = |root: PathBuf| {
                let includes = machine.includes(&machine.records(&root));
                includes.map(|includes| Travelling { root, included: includes.files })
            };
            let folder = root.map(with_includes).transpose()?;
            Ok(agent.gather_rules(&env, &cwd, folder.as_ref(), host, &flags)?)
        };
        let mut gathered = blocking(read).await?;
        gathered.rules.machine = Some(here.id.clone());
        Ok(gathered)
    }
}

/// This machine's, for the chat's agent. `root` is the folder that travels, unless the files stay.
pub(crate) async fn gather(slot: &Arc<Slot>, root: Option<PathBuf>) -> Result<Gathered> {
    let mut open = slot.open().await?;
    let settings = open.chat().history().settings.clone();
    let launch = Launch {
        agent: slot.here.config.get().agent(&settings.agent)?,
        env: open.session_env().await?,
        host: settings.host,
        flags: open.local.args.clone(),
        cwd: settings.cwd.into(),
        root,
    };
    drop(open);
    launch.gather(&slot.here).await
}

/// An agent that is to start on another machine with no move: in a new chat there, or in place of
/// another agent.
pub(crate) struct FarStart {
    pub agent: Name,
    pub host: Host,
    /// The chat's folder on this machine, if there is one.
    pub cwd: Option<PathBuf>,
    pub client_env: Option<Env>,
}

pub(crate) async fn send_for(
    start: FarStart,
    here: &Arc<Here>,
    chat: &ChatId,
    link: &Arc<Link>,
) -> Result<()> {
    // An agent that only the other machine knows has no rules here.
    let Ok(agent) = here.config.get().agent(&start.agent) else { return Ok(()) };
    let home = here.user_home();
    let cwd = start.cwd.filter(|cwd| !home.starts_with(cwd));
    let launch = Launch {
        env: here.agent_env(chat, &agent, start.client_env).await,
        agent,
        host: start.host,
        flags: Vec::new(),
        root: OptionFuture::from(cwd.as_ref().map(|cwd| here.root_of(cwd))).await.transpose()?,
        cwd: cwd.unwrap_or_else(|| here.home.state.join("no-project")),
    };
    let gathered = launch.gather(here).await?;
    send(here, chat, &gathered.rules, &link.id(), &link.connection().await?).await
}

/// Sends `own`, and those that came here with the chat from any machine but the target.
pub(crate) async fn send(
    here: &Here,
    chat: &ChatId,
    own: &Rules,
    target: &MachineId,
    far: &Connection,
) -> Result<()> {
    let received = here.home.rules(chat);
    let mut layers = received.layers().context("the rules that came with the chat")?;
    layers.retain(|rules| rules.machine.as_ref() != Some(target));
    let (id, mut stream) = far.open().await?;
    let step = WriteRules { chat: chat.clone(), stream: id };
    let sending = async {
        for rules in &layers {
            send_layer(here, rules, &mut stream, Some(&received)).await?;
        }
        send_layer(here, own, &mut stream, None).await
    };
    // The request ends only with the stream, unless it fails. Its answer would cost a round trip.
    let mut asking = std::pin::pin!(far.call(&step));
    tokio::select! {
        biased;
        Err(error) = &mut asking => Err(error),
        sent = sending => match sent {
            Err(lost) if lost.code == Code::Unreachable => asking.await.and(Err(lost)),
            sent => sent,
        },
    }
}

/// Its files are this machine's own, unless they were `received`.
async fn send_layer(
    here: &Here,
    rules: &Rules,
    stream: &mut Stream,
    received: Option<&Received>,
) -> Result<()> {
    let offer = Message::Offer(serde_json::to_string(rules).context("the agent's rules")?);
    let offer = Packed::of(&offer)?;
    let machine = rules.machine.as_ref().unwrap_or(&here.id);
    for _ in 0..MAX_OFFERS {
        tote_link::send(stream, &offer).await?;
        let mut lacking: Vec<usize> = tote_link::receive(stream).await?;
        lacking.retain(|number| *number < rules.files.len());
        if lacking.is_empty() {
            return Ok(());
        }
        while !lacking.is_empty() {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while let Some(number) = lacking.pop_if(|_| bytes < BATCH_BYTES) {
                let file = &rules.files[number];
                let copy = received.map(|received| received.copy_of(rules, file));
                let path = copy.unwrap_or(Ok(file.path.clone())).context(file.path.display())?;
                let content = BString::from(tokio::fs::read(&path).await.context(path.display())?);
                bytes += file.length;
                batch.push((serde_json::to_string(file).context(path.display())?, content));
            }
            tote_link::send(stream, &Packed::of(&Message::Files(machine.clone(), batch))?).await?;
        }
    }
    Err(Code::Busy.error("the agent's rules changed while they were being sent").hint("try again"))
}

pub(crate) async fn take(caller: &Caller, step: WriteRules) -> Result<()> {
    let mut stream = caller.streams.claim(step.stream).await?;
    loop {
        let message: Packed = match tote_link::receive(&mut stream).await {
            Err(tote_link::Error::Lost) => return Ok(()),
            message => message?,
        };
        let received = caller.here.home.rules(&step.chat);
        if let Some(lacking) = blocking(move || keep(&received, message.open()?)).await? {
            tote_link::send(&mut stream, &lacking).await?;
        }
    }
}

/// Returns the answer to an offer.
fn keep(received: &Received, message: Message) -> Result<Option<Vec<usize>>> {
    match message {
        Message::Offer(rules) => {
            let rules = serde_json::from_str(&rules).context("the agent's rules")?;
            received.offer(&rules).context("keeping the agent's rules").map(Some)
        }
        Message::Files(machine, files) => {
            for (file, content) in files {
                let file = serde_json::from_str(&file).context("the agent's rules")?;
                received
                    .add_file(&machine, &file, &content)
                    .context("keeping the agent's rules")?;
            }
            Ok(None)
        }
    }
}
