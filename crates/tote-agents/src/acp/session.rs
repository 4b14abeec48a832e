//! The handshake, and getting the agent into the chat's session with its model and mode.

use std::time::Duration;

use serde_json::{Value, json};
use tote_core::SessionId;
use tote_core::chat::{Cause, Fact, Failure};

use super::Acp;
use crate::ports::Open;
use crate::situation::Situation;
use crate::{Place, failure};

/// For starting, and for opening even a very large session.
const PATIENCE: Duration = Duration::from_secs(120);
const SIGN_IN_WAIT: Duration = Duration::from_secs(10);

impl Acp {
    async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, Value>, Failure> {
        self.call_within(PATIENCE, method, params).await
    }

    pub(super) async fn initialize(&mut self) -> Result<(), Failure> {
        let client = json!({"name": "tote", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}}}, "clientInfo": client});
        self.pipe.memo.hello =
            self.call("initialize", params).await?.map_err(|error| self.failure(&error))?;
        Ok(())
    }

    pub(super) async fn check_sign_in(&mut self) -> Result<Result<(), Failure>, Failure> {
        if self.pipe.memo.hello["agentCapabilities"]["_meta"]["authStatus"].is_object() {
            let deadline = tokio::time::Instant::now() + SIGN_IN_WAIT;
            while self.signed_in.is_none()
                && let Ok(line) = tokio::time::timeout_at(deadline, self.pipe.next()).await
            {
                self.on_line(line?);
            }
            let signed_out = || failure::signed_out(&self.launch.agent, "it has no login or key");
            return Ok(if self.signed_in == Some(false) { Err(signed_out()) } else { Ok(()) });
        }
        // The others say so only when asked for a session.
        let params = json!({"cwd": self.launch.cwd, "mcpServers": []});
        Ok(self.call("session/new", params).await?.map(drop).map_err(|error| self.failure(&error)))
    }

    fn session_params(&self, open: &Open) -> Value {
        let meta = self.launch.agent.profile_of_its_kind().session_meta();
        json!({"cwd": open.cwd, "mcpServers": open.mcp_servers, "_meta": meta})
    }

    /// Only a new session shows the agent's defaults, which a resumed one has to be given.
    async fn fill_in_defaults(&mut self, open: &mut Open) -> Result<(), Failure> {
        let answer = self.call("session/new", json!({"cwd": open.cwd, "mcpServers": []})).await?;
        let new = answer.map_err(|error| self.failure(&error))?;
        let default = |category: &str| {
            let options = config_options(&new);
            let option = options.iter().find(|option| option["category"] == category)?;
            option["currentValue"].as_str().map(String::from)
        };
        open.model = open.model.take().or(default("model").filter(|_| open.reverted.model));
        open.mode = open.mode.take().or(default("mode").filter(|_| open.reverted.mode));
        if self.can("close") {
            let _ = self.call("session/close", json!({"sessionId": new["sessionId"]})).await?;
        }
        Ok(())
    }

    pub(super) async fn open_session(&mut self, mut open: Open) -> Result<(), Failure> {
        self.background.situation = Situation::in_folder(&open.cwd);
        if open.resume.is_some() && (open.reverted.model || open.reverted.mode) {
            self.fill_in_defaults(&mut open).await?;
        }
        let resumed = match &open.resume {
            Some(id) => self.resume(id, &open).await?,
            None => false,
        };
        if !resumed {
            let answer = self.call("session/new", self.session_params(&open)).await?;
            self.pipe.memo.options = answer.map_err(|error| self.failure(&error))?;
            let id = self.pipe.memo.options["sessionId"].as_str().unwrap_or_default().parse();
            self.pipe.memo.session = Some(id.map_err(|e| {
                Failure::new(Cause::Refused, format!("the agent's answer is unusable: {e}"))
            })?);
        }
        for (category, wanted) in [("model", &open.model), ("mode", &open.mode)] {
            match self.choose(category, wanted.as_deref()).await? {
                Ok(()) => {}
                // Work that is under way goes on with the default model, but never in a wider mode.
                Err(problem) if category == "model" && open.resume.is_some() => {
                    self.report(Fact::Warning(problem))
                }
                Err(problem) => {
                    let hint = format!("choose another with `tote set CHAT --{category} NAME`");
                    return Err(Failure::new(Cause::Refused, problem).hint(hint));
                }
            }
        }
        if self.adapter_hides_exit() {
            self.tree.survey();
        }
        (self.turn.model, self.turn.mode) = (open.model.clone(), open.mode.clone());
        self.open = Some(open);
        self.pipe.save_memo();
        self.report_choices();
        self.report(Fact::Ready { session: self.pipe.memo.session.clone(), resumed });
        Ok(())
    }

    /// Logs the session's models and modes as an update, so that every face can offer them.
    fn report_choices(&mut self) {
        let options = config_options(&self.pipe.memo.options);
        if !options.is_empty() {
            let update = json!({"sessionUpdate": "config_option_update", "configOptions": options});
            self.report(Fact::Output(tote_rpc::wire::raw(&update)));
        }
    }

    /// False if the agent cannot get the session back, or only claims to.
    async fn resume(&mut self, id: &SessionId, open: &Open) -> Result<bool, Failure> {
        let place = Place { env: &self.launch.env, cwd: &open.cwd, session: id };
        let vouched_for = self.launch.agent.refuses_unknown_sessions()
            || !self.launch.agent.session_files(place).is_empty();
        let can_load = self.pipe.memo.hello["agentCapabilities"]["loadSession"] == true;
        // Loading is slower, but its replay shows whether anything was restored.
        let load = can_load && !(vouched_for && self.can("resume"));
        if !load && !self.can("resume") {
            return Ok(false);
        }
        self.replayed = load.then_some(0);
        let method = if load { "session/load" } else { "session/resume" };
        let mut params = self.session_params(open);
        params["sessionId"] = id.as_str().into();
        let answer = self.call(method, params).await?;
        let problem = match (answer, self.replayed.take()) {
            (Ok(_), Some(0)) if !vouched_for => "it replayed nothing".to_owned(),
            (Ok(options), _) => {
                self.pipe.memo.options = options;
                self.pipe.memo.session = Some(id.clone());
                return Ok(true);
            }
            (Err(error), _) if error["code"] == -32000 => return Err(self.failure(&error)),
            (Err(error), _) => self.failure(&error).message,
        };
        self.report(Fact::Warning(format!("the agent could not resume its session: {problem}")));
        Ok(false)
    }

    /// Sets the session's `model` or `mode`. The inner error is for the user.
    pub(super) async fn choose(
        &mut self,
        category: &str,
        wanted: Option<&str>,
    ) -> Result<Result<(), String>, Failure> {
        let Some(wanted) = wanted else { return Ok(Ok(())) };
        let mut options = self.pipe.memo.options["configOptions"].as_array().into_iter().flatten();
        let option = options
            .find(|option| option["category"] == category || option["id"] == category)
            .cloned();
        let (method, params) = match &option {
            Some(option) => (
                "session/set_config_option".to_owned(),
                json!({"sessionId": self.pipe.memo.session, "configId": option["id"], "value": wanted}),
            ),
            None => (
                format!("session/set_{category}"),
                json!({"sessionId": self.pipe.memo.session, format!("{category}Id"): wanted}),
            ),
        };
        let error = match self.call(&method, params).await? {
            Ok(mut answer) => {
                if answer["configOptions"].is_array() && option.is_some() {
                    self.pipe.memo.options["configOptions"] = answer["configOptions"].take();
                    self.pipe.save_memo();
                }
                return Ok(Ok(()));
            }
            // Claude Code resumes with a model's full name, but lets only its short one be chosen.
            Err(_) if option.iter().any(|option| option["currentValue"] == wanted) => {
                return Ok(Ok(()));
            }
            Err(error) => error,
        };
        let choices = option.iter().filter_map(|option| option["options"].as_array()).flatten();
        let choices: Vec<&str> = choices.filter_map(|choice| choice["value"].as_str()).collect();
        let why = if choices.is_empty() {
            self.failure(&error).message
        } else {
            format!("it has {}", choices.join(", "))
        };
        Ok(Err(format!("{} refused the {category} {wanted:?}: {why}", self.launch.agent.name)))
    }
}

/// The options in the answer that opened a session, with models and modes in their older form too.
fn config_options(answer: &Value) -> Vec<Value> {
    let mut options = answer["configOptions"].as_array().cloned().unwrap_or_default();
    for (category, list, current, id) in [
        ("mode", "availableModes", "currentModeId", "id"),
        ("model", "availableModels", "currentModelId", "modelId"),
    ] {
        let state = &answer[format!("{category}s")];
        if let Some(choices) = state[list].as_array()
            && !options.iter().any(|option| option["category"] == category)
        {
            let choices: Vec<Value> = choices
                .iter()
                .map(|choice| json!({"value": choice[id], "name": choice["name"]}))
                .collect();
            options.push(json!({"id": category, "name": category, "category": category, "type": "select", "currentValue": state[current], "options": choices}));
        }
    }
    options
}
