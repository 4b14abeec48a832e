//! SAME-RULES: sending the person's rules ahead of a chat. They go only from the machine that dialled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use tote_agents::{Gathered, Received, Rules};
use tote_core::MachineId;
use tote_rpc::{Client, Code, Context, Result};

use super::Ends;
use super::protocol::{self, Packed};
use crate::blocking;
use crate::chats::Slot;

const BATCH_BYTES: u64 = 1 << 20;
/// A file that changes as it is sent is sent again.
const MAX_OFFERS: usize = 3;

/// This machine's, for the chat's agent. `root` is the folder that travels, unless the files stay.
pub(super) async fn gather(slot: &Arc<Slot>, root: Option<PathBuf>) -> Result<Gathered> {
    let (here, mut open) = (&slot.here, slot.open().await?);
    let (settings, env) = (open.chat().history().settings.clone(), open.session_env().await?);
    let (agent, flags) = (here.config.get().agent(&settings.agent)?, open.local.args.clone());
    drop(open);
    let machine = here.id.clone();
    blocking(move || {
        let cwd = Path::new(&settings.cwd);
        let mut gathered = agent.gather_rules(&env, cwd, root.as_deref(), settings.host, &flags)?;
        gathered.rules.machine = Some(machine);
        Ok(gathered)
    })
    .await
}

/// Sends `own`, and those that came here with the chat from any machine but the target.
pub(super) async fn send(slot: &Slot, own: &Rules, target: &MachineId, far: &Client) -> Result<()> {
    let received = slot.here.home.rules(&slot.id);
    let mut layers = received.layers().context("the rules that came with the chat")?;
    layers.retain(|rules| rules.machine.as_ref() != Some(target));
    for rules in &layers {
        send_layer(slot, rules, far, Some(&received)).await?;
    }
    send_layer(slot, own, far, None).await
}

/// Its files are this machine's own, unless they were `received`.
async fn send_layer(
    slot: &Slot,
    rules: &Rules,
    far: &Client,
    received: Option<&Received>,
) -> Result<()> {
    let packed = Packed::of(&serde_json::to_string(rules).context("the agent's rules")?)?;
    let machine = rules.machine.as_ref().unwrap_or(&slot.here.id);
    for _ in 0..MAX_OFFERS {
        let offer = protocol::OfferRules { chat: slot.id.clone(), rules: packed.clone() };
        let mut lacking = far.call(&offer).await?;
        lacking.retain(|number| *number < rules.files.len());
        if lacking.is_empty() {
            return Ok(());
        }
        while !lacking.is_empty() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(number) = lacking.pop_if(|_| bytes < BATCH_BYTES) {
                let file = &rules.files[number];
                let copy = received.map(|received| received.copy_of(rules, file));
                let path = copy.unwrap_or(Ok(file.path.clone())).context(file.path.display())?;
                let content = BString::from(tokio::fs::read(&path).await.context(path.display())?);
                bytes += file.length;
                batch.push((serde_json::to_string(file).context(path.display())?, content));
            }
            let (chat, machine, files) = (slot.id.clone(), machine.clone(), Packed::of(&batch)?);
            far.call(&protocol::WriteRules { chat, machine, files }).await?;
        }
    }
    Err(Code::Busy.error("the agent's rules changed while they were being sent").hint("try again"))
}

pub(super) async fn take_offer(ends: &Ends, step: protocol::OfferRules) -> Result<Vec<usize>> {
    let received = ends.here.home.rules(&step.chat);
    blocking(move || {
        let rules =
            serde_json::from_str(&step.rules.open::<String>()?).context("the agent's rules")?;
        received.offer(&rules).context("keeping the agent's rules")
    })
    .await
}

pub(super) async fn take_files(ends: &Ends, step: protocol::WriteRules) -> Result<()> {
    let received = ends.here.home.rules(&step.chat);
    blocking(move || {
        for (file, content) in step.files.open::<Vec<(String, BString)>>()? {
            let file = serde_json::from_str(&file).context("the agent's rules")?;
            received
                .add_file(&step.machine, &file, &content)
                .context("keeping the agent's rules")?;
        }
        Ok(())
    })
    .await
}
