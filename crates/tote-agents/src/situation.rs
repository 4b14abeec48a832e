//! What an agent's hook events say of it beyond its turns: where it works, and which jobs it has.
//! Both hosts read the same events, in Claude Code's vocabulary.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tote_core::Job;
use tote_core::chat::Fact;

use crate::checkout;
use crate::signal::{list, string};

pub(crate) const MAX_TITLE_CHARS: usize = 1000;

/// Those whose calls can change the situation.
pub(crate) const TOOLS: [&str; 10] = [
    "Bash",
    "Monitor",
    "Agent",
    "Workflow",
    "TaskStop",
    "CronCreate",
    "CronDelete",
    "ScheduleWakeup",
    "EnterWorktree",
    "ExitWorktree",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Situation {
    pub folder: PathBuf,
    jobs: Vec<Declared>,
}

/// A job that the agent itself keeps track of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Declared {
    id: String,
    title: String,
    is_timer: bool,
}

impl Declared {
    /// `about` is the job's own description, or the input of the call that began it.
    fn task(id: &Value, about: &Value) -> Option<Declared> {
        let title = ["command", "description", "name"].iter().find_map(|key| about[key].as_str());
        Declared::new(id.as_str()?, title.unwrap_or("a background task"), false)
    }

    fn timer(id: &str, when: String, about: &Value) -> Option<Declared> {
        Declared::new(id, &format!("a timer ({when}): {}", string(&about["prompt"])), true)
    }

    fn cron(id: &Value, schedule: &Value, about: &Value) -> Option<Declared> {
        let repeats = if about["recurring"] == false { "once" } else { "repeating" };
        Declared::timer(id.as_str()?, format!("cron {}, {repeats}", string(schedule)), about)
    }

    fn new(id: &str, title: &str, is_timer: bool) -> Option<Declared> {
        let title = title.chars().take(MAX_TITLE_CHARS).collect();
        Some(Declared { id: id.into(), title, is_timer })
    }
}

impl Situation {
    pub(crate) fn in_folder(folder: &Path) -> Situation {
        Situation { folder: folder.into(), jobs: Vec::new() }
    }

    pub(crate) fn jobs(&self) -> Fact {
        Fact::Jobs(self.jobs.iter().map(|job| Job { title: job.title.clone() }).collect())
    }

    pub(crate) fn hear(&mut self, event: &Value, facts: &mut Vec<Fact>) {
        // A subagent may have a worktree and jobs of its own.
        if event["agent_id"].is_string() {
            return;
        }
        let response = &event["tool_response"];
        let cwd = match event["tool_name"].as_str() {
            Some("EnterWorktree") if response.is_object() => &response["worktreePath"],
            Some("ExitWorktree") if response.is_object() => &response["originalCwd"],
            _ => &event["cwd"],
        };
        if let Some(folder) =
            cwd.as_str().and_then(|cwd| checkout::entered(&self.folder, cwd.as_ref()))
        {
            facts.push(Fact::FolderChanged(folder.to_string_lossy().into()));
            self.folder = folder;
        }
        match event["hook_event_name"].as_str() {
            Some("PostToolUse") => self.change(facts, |jobs| after_call(jobs, event)),
            Some("Stop") if event["background_tasks"].is_array() => {
                let tasks =
                    list(&event["background_tasks"]).map(|task| Declared::task(&task["id"], task));
                let timers = list(&event["session_crons"])
                    .map(|cron| Declared::cron(&cron["id"], &cron["schedule"], cron));
                self.change(facts, |jobs| *jobs = tasks.chain(timers).flatten().collect());
            }
            _ => {}
        }
    }

    pub(crate) fn has_job(&self, id: &str) -> bool {
        self.jobs.iter().any(|job| job.id == id)
    }

    pub(crate) fn begin_job(&mut self, id: &str, title: &str, facts: &mut Vec<Fact>) {
        self.change(facts, |jobs| {
            jobs.retain(|job| job.id != id);
            jobs.extend(Declared::new(id, title, false));
        });
    }

    pub(crate) fn end_job(&mut self, id: &str, facts: &mut Vec<Fact>) {
        self.change(facts, |jobs| jobs.retain(|job| job.id != id));
    }

    /// `running` are all the jobs but the timers, as Claude Code's SDK lists them.
    pub(crate) fn set_tasks(&mut self, running: &Value, facts: &mut Vec<Fact>) {
        let own = list(running).filter(|task| task["ambient"] != true);
        let running: Vec<_> =
            own.filter_map(|task| Declared::task(&task["task_id"], task)).collect();
        self.change(facts, |jobs| {
            jobs.retain(|job| job.is_timer || running.iter().any(|task| task.id == job.id));
            for task in running {
                if !jobs.iter().any(|job| job.id == task.id) {
                    jobs.push(task);
                }
            }
        });
    }

    fn change(&mut self, facts: &mut Vec<Fact>, change: impl FnOnce(&mut Vec<Declared>)) {
        let before = self.jobs.clone();
        change(&mut self.jobs);
        if self.jobs != before {
            facts.push(self.jobs());
        }
    }
}

/// The end of a turn gives the whole list. Until then, it follows from the calls.
fn after_call(jobs: &mut Vec<Declared>, event: &Value) {
    let input = &event["tool_input"];
    let response = &event["tool_response"];
    let begun = match event["tool_name"].as_str() {
        Some("Bash") => Declared::task(&response["backgroundTaskId"], input),
        Some("Monitor" | "Workflow") => Declared::task(&response["taskId"], input),
        Some("Agent") if response["isAsync"] == true => Declared::task(&response["agentId"], input),
        Some("CronCreate") => Declared::cron(&response["id"], &input["cron"], input),
        Some("ScheduleWakeup") if input["delaySeconds"].is_number() => {
            Declared::timer("wakeup", format!("after {} s", input["delaySeconds"]), input)
        }
        Some("TaskStop") => return jobs.retain(|job| response["task_id"] != *job.id),
        Some("CronDelete") => return jobs.retain(|job| input["id"] != *job.id),
        _ => None,
    };
    if let Some(begun) = begun {
        jobs.retain(|job| job.id != begun.id);
        jobs.push(begun);
    }
}
