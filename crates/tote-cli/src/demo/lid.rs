//! The demo's last act: the laptop freezes in the middle of a turn, its standby goes on, and
//! the chat comes home.

use std::time::{Duration, Instant};

use serde_json::Value;
use tote_agents::{Marker, Tree};
use tote_rpc::{Code, Context, Result};

use super::{Machine, Show};

pub(super) const TAKEOVER_AFTER: &str = "6s";
const PROMPT: &str = "Run the shell command below. If it is interrupted, run it again.\nrun: sh \
                      report.sh\nsay: The report is written.";
/// It ends only on the server.
const REPORT: &str = r#"touch begun
until [ "$(basename "$(dirname "$PWD")")" = server ]; do sleep 0.2; done
echo 'written on the server' > report.txt
"#;
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The laptop's daemon and its agent, stopped for as long as this lasts.
struct Asleep(Vec<Tree>);

impl Asleep {
    fn new(pids: [&Value; 2]) -> Asleep {
        let pids = pids.into_iter().filter_map(Value::as_u64);
        let mut trees: Vec<Tree> =
            pids.map(|pid| Tree::new(Marker::random(), Some(pid as u32))).collect();
        for tree in &mut trees {
            tree.set_frozen(true);
        }
        Asleep(trees)
    }
}

impl Drop for Asleep {
    fn drop(&mut self) {
        for tree in &mut self.0 {
            tree.set_frozen(false);
        }
    }
}

impl Machine {
    async fn await_chat(&self, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        loop {
            let chat = self.tote(&["show", "counter"]).await?;
            if holds(&chat) {
                return Ok(chat);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Show {
    pub(super) async fn shut_the_lid(&self) -> Result<()> {
        let laptop = &self.laptop;
        let server = &self.server;
        std::fs::write(laptop.project().join("report.sh"), REPORT).context("the project")?;
        self.typed("standby counter server");
        laptop.tote(&["standby", "counter", "server"]).await?;
        self.typed("send counter --no-wait 'Run report.sh'");
        laptop.tote(&["send", "counter", "--no-wait", PROMPT]).await?;
        let is_covered = |chat: &Value| {
            let standby = &chat["standby"];
            laptop.project().join("begun").exists()
                && standby["covered"] == true
                && standby["behindMs"] == 0
        };
        let chat = laptop.await_chat(|chat| is_covered(chat) || chat["busy"] == false).await?;

        self.tell(
            "  The turn is covered by the server.\n\nThe lid is shut, with nothing typed: the \
             laptop's processes are frozen.",
        );
        let daemon = laptop.tote(&["daemon", "status"]).await?;
        let asleep = Asleep::new([&daemon["pid"], &chat["pid"]]);
        let since = Instant::now();
        let is_over =
            |chat: &Value| chat["replica"] == false || chat["standby"]["covered"] == false;
        if server.await_chat(is_over).await?["replica"] == true {
            return Err(Code::Failed.error("the agent ended its turn before the lid was shut"));
        }
        self.tell(&format!(
            "  The server took over after {} s of silence (45 s by default).",
            since.elapsed().as_secs_f64().round()
        ));
        server.tote(&["wait", "counter"]).await?;
        self.tell("  The turn has completed there.\n\nThe lid is opened.");
        drop(asleep);
        laptop
            .await_chat(|chat| {
                chat["machine"] == "here" && chat["busy"] == false && chat["status"] == "idle"
            })
            .await?;
        let report =
            std::fs::read_to_string(laptop.project().join("report.txt")).context("report.txt")?;
        self.tell(&format!(
            "  With nothing typed, the chat is home, and so is report.txt: {report}"
        ));
        Ok(())
    }
}
