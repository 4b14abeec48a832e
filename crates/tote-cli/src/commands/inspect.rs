//! Commands that only look: `ls`, `show`, `last`, `log` and `wait`.

use std::time::{Duration, SystemTime};

use clap::{Args, ValueEnum};
use tote_core::{Outcome, Seq, Status, question};
use tote_rpc::api::{self, ChatView, HERE, Page};
use tote_rpc::{Code, Result};

use crate::connection::{Tote, patiently};
use crate::follow::Tail;
use crate::output::{Stream, Style, brief, json_line, say, table, warn, with_tilde};
use crate::transcript::Printer;

/// List the chats on every machine
#[derive(Args)]
#[command(after_help = "Example:\n  tote ls --json")]
pub(crate) struct Ls {}

/// Show one chat
#[derive(Args)]
#[command(after_help = "Example:\n  tote show .")]
pub(crate) struct Show {
    #[arg(value_parser = super::chat)]
    chat: String,
}

/// Print a chat's last reply
#[derive(Args)]
#[command(after_help = "Example:\n  tote last parser > review.md")]
pub(crate) struct Last {
    #[arg(value_parser = super::chat)]
    chat: String,
}

/// Print a chat's transcript
#[derive(Args)]
#[command(after_help = "Example:\n  tote log parser --follow")]
pub(crate) struct Log {
    #[arg(value_parser = super::chat)]
    pub chat: String,
    /// Start after this record
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    pub after: Seq,
    /// Go on printing as it grows, wherever the chat moves
    #[arg(long, short)]
    pub follow: bool,
}

/// Wait until a chat is idle, or with --until permission until it needs a person
#[derive(Args)]
#[command(after_help = "Example:\n  tote wait parser --timeout 1h && tote move parser here")]
pub(crate) struct Wait {
    #[arg(value_parser = super::chat)]
    chat: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Until::Idle)]
    until: Until,
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Until {
    /// No turn runs and none is due
    Idle,
    Permission,
}

fn folder(chat: &ChatView) -> String {
    if chat.machine == HERE { with_tilde(&chat.cwd) } else { chat.folder_in_words().into() }
}

/// What a person would want to know beside the status.
fn detail(chat: &ChatView) -> String {
    let asks = match chat.pending.first() {
        Some(open) => Some(format!("asks: {}", brief(&open.title, 50))),
        // Its whereabouts say that.
        None if chat.status == Status::InDoubt && chat.standby.is_some() => None,
        None => chat.waiting_for_in_short().map(|what| format!("waits for: {}", brief(what, 50))),
    };
    let jobs = match &chat.jobs[..] {
        [] => None,
        [job] => Some(format!("job: {}", brief(&job.title, 40))),
        [job, more @ ..] => {
            Some(format!("jobs: {} and {} more", brief(&job.title, 40), more.len()))
        }
    };
    let now = SystemTime::now().into();
    let retry = chat.resume_at.map(|at| match at.since(now) {
        wait if wait.as_secs() < 3600 => format!("goes on in {}", tote_core::scene::span(wait)),
        _ => format!("goes on at {at}"),
    });
    let failed = (chat.last_outcome == Some(Outcome::Failed) && !chat.busy)
        .then(|| "last turn failed".to_owned());
    let queued = (!chat.queue.is_empty()).then(|| format!("{} queued", chat.queue.len()));
    let trouble = chat.trouble(now);
    [asks, trouble, retry, failed, queued, jobs]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

fn with_standby(chat: &ChatView) -> String {
    let standby = chat.whereabouts().map(|words| brief(&words, 160));
    let parts = [Some(detail(chat)).filter(|detail| !detail.is_empty()), standby];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn warn_of_a_copy(tote: &Tote, chat: &ChatView) {
    if chat.status == Status::Unreachable && !tote.json {
        warn("the machine that has this chat cannot be reached, so tote has only its old copy");
    }
}

impl Ls {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        tote.report(tote.call(&api::List {}).await?, |chats| {
            if chats.is_empty() {
                return say("No chats yet. Start one with `tote claude` or `tote new NAME`, or \
                            see `tote --help`.");
            }
            let row = |chat: &ChatView| {
                [
                    chat.name.to_string(),
                    chat.machine.clone(),
                    chat.agent.to_string(),
                    chat.status_in_words(),
                    folder(chat),
                    with_standby(chat),
                ]
            };
            table(["NAME", "MACHINE", "AGENT", "STATUS", "FOLDER", ""], chats.iter().map(row));
        })
    }
}

impl Show {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = tote.call(&api::Show { chat: self.chat }).await?;
        let id = chat.id.to_string();
        let is_reachable = chat.status != Status::Unreachable;
        let mut ports = Vec::new();
        let mut account = None;
        if is_reachable {
            ports = tote.call(&api::Ports { chat: id.clone() }).await.unwrap_or_default();
        }
        // It takes a scan of the folder, which a script that polls should not pay for.
        if is_reachable && !tote.json {
            account = tote.call(&api::Account { chat: id }).await.unwrap_or_default();
        }
        let mut shown = serde_json::json!(chat);
        shown["ports"] = serde_json::json!(ports);
        tote.report(shown, |_| {
            let field = |name: &str, value: Option<String>| {
                if let Some(value) = value.filter(|value| !value.is_empty()) {
                    say(format_args!("{name:9} {value}"));
                }
            };
            field("name", Some(chat.name.to_string()));
            field("id", Some(chat.id.to_string()));
            field("machine", Some(chat.machine.clone()));
            field("folder", Some(folder(&chat)));
            field("agent", Some(format!("{} ({})", chat.agent, chat.host)));
            field("model", chat.model.clone());
            field("mode", chat.mode.clone());
            field("policy", Some(chat.policy.to_string()));
            field(
                "status",
                Some(format!("{} {}", chat.status_in_words(), detail(&chat)).trim_end().into()),
            );
            field("where", chat.whereabouts());
            field(
                "setup",
                chat.setup
                    .as_ref()
                    .map(|setup| format!("{}: {}", setup.state.word(), brief(&setup.command, 100))),
            );
            field("used", chat.usage.in_words());
            field("may use", chat.allowance.in_words());
            for (number, line) in account.iter().flat_map(|account| &account.lines).enumerate() {
                field(if number == 0 { "meanwhile" } else { "" }, Some(line.clone()));
            }
            field("turn", chat.turn.as_ref().map(ToString::to_string));
            field(
                "queue",
                Some(chat.queue.iter().map(|id| id.as_str()).collect::<Vec<_>>().join(" ")),
            );
            for open in &chat.pending {
                field("request", Some(format!("{}  {}", open.id, open.title)));
                for asked in open.form.iter().flat_map(question::fields) {
                    field("  field", Some(format!("{}  {}", asked.title, asked.menu())));
                }
            }
            let screen = chat.waiting_for.iter().filter(|_| chat.pending.is_empty());
            for (number, line) in screen.flat_map(|text| text.lines()).enumerate() {
                field(if number == 0 { "waits for" } else { "" }, Some(line.into()));
            }
            for job in &chat.jobs {
                field("job", Some(brief(&job.title, 200)));
            }
            for open in &ports {
                field("port", Some(format!("{} ({})", open.port, open.process)));
            }
            field("pid", chat.pid.map(|pid| pid.to_string()));
            field("resume", chat.resume.map(|resume| resume.to_string()));
            field("released", chat.released.map(|reason| reason.to_string()));
        })
    }
}

impl Last {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = tote.call(&api::Show { chat: self.chat }).await?;
        warn_of_a_copy(tote, &chat);
        tote.report(tote.call(&api::Last { chat: chat.id.to_string() }).await?, |last| {
            match last.reply.trim_end() {
                "" => Stream::Err.line(Style::Dim, "There is no reply yet."),
                reply => say(reply),
            }
        })
    }
}

impl Log {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = tote.call(&api::Show { chat: self.chat }).await?.id;
        let mut tail = Tail::new(tote, chat, self.after);
        let mut printer = Printer::of_log();
        let mut print = |page: &Page| match tote.json {
            true => Stream::Out.raw(&page.records.iter().map(json_line).collect::<String>()),
            false => {
                for record in page.parsed() {
                    printer.print(&record);
                }
                printer.flush();
            }
        };
        let mut page = tail.page().await?;
        let end = page.last_seq;
        loop {
            print(&page);
            page = match self.follow {
                true => tail.next().await?,
                false if tail.after < end && !page.records.is_empty() => tail.page().await?,
                false => break,
            };
        }
        printer.end_line();
        warn_of_a_copy(tote, &page.chat);
        Ok(())
    }
}

impl Wait {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let reached = |chat: &ChatView| match self.until {
            Until::Idle => !chat.busy && matches!(chat.status, Status::Idle | Status::Held),
            Until::Permission => chat.status == Status::Waiting,
        };
        let waiting = async {
            let mut page = tote
                .call(&api::Log {
                    chat: self.chat.clone(),
                    after: Seq::MAX,
                    wait: false,
                    status: None,
                })
                .await?;
            warn_of_a_copy(tote, &page.chat);
            let mut tail = Tail::new(tote, page.chat.id.clone(), 0);
            tail.status = Some(page.chat.status);
            let mut told = None;
            while !reached(&page.chat) {
                let now = Some((
                    page.chat.pending.first().map(|open| open.id.clone()),
                    page.chat.waiting_for.is_some(),
                ));
                if !tote.json && told != now {
                    told = now;
                    crate::reply::tell_of_wait(&page.chat);
                }
                tail.after = page.last_seq;
                page = tail.next().await?;
            }
            Ok(page.chat)
        };
        let chat = patiently(self.timeout, "the chat goes on", waiting).await?;
        tote.report(&chat, |chat| {
            for open in &chat.pending {
                say(format_args!("{}  {}", open.id, open.title));
            }
        })?;
        if self.until == Until::Idle && chat.last_outcome == Some(Outcome::Failed) {
            return Err(Code::Failed
                .error("the last turn failed")
                .hint(format!("`tote log {}` says why", chat.name)));
        }
        Ok(())
    }
}
