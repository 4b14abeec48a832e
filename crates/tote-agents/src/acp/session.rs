//! The handshake, and getting the agent into the chat's session with its model and mode.

use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES as METHODS, ClientCapabilities, CloseSessionRequest,
    ElicitationCapabilities, ElicitationFormCapabilities, ErrorCode, Implementation,
    InitializeRequest, NewSessionRequest, NewSessionResponse, SetSessionConfigOptionRequest,
};
use serde::Serialize;
use serde_json::{Value, json};
use tote_core::SessionId;
use tote_core::chat::{Cause, Fact, Failure};

use super::choices::{self, Setting};
use super::pipe::Answer;
use super::{Acp, view};
use crate::ports::Open;
use crate::situation::Situation;
use crate::{Place, failure};

/// For starting, and for opening even a very large session.
const PATIENCE: Duration = Duration::from_secs(120);
const SIGN_IN_WAIT: Duration = Duration::from_secs(10);

impl Acp {
    async fn call(&mut self, method: &str, params: impl Serialize) -> Result<Answer, Failure> {
        self.call_within(PATIENCE, method, params).await
    }

    pub(super) async fn initialize(&mut self) -> Result<(), Failure> {
        let forms = ElicitationCapabilities::new().form(ElicitationFormCapabilities::new());
        let params = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().elicitation(forms))
            .client_info(Implementation::new("tote", env!("CARGO_PKG_VERSION")));
        self.pipe.memo.hello =
            self.call(METHODS.initialize, params).await?.map_err(|error| self.failure(&error))?;
        Ok(())
    }

    pub(super) async fn check_sign_in(&mut self) -> Result<Result<(), Failure>, Failure> {
        let extensions = self.pipe.memo.capabilities().meta.unwrap_or_default();
        if extensions.get("authStatus").is_some_and(Value::is_object) {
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
        let answer =
            self.call(METHODS.session_new, NewSessionRequest::new(&self.launch.cwd)).await?;
        Ok(answer.map(drop).map_err(|error| self.failure(&error)))
    }

    /// Not the schema's type, since the user's MCP servers go as they came.
    fn session_params(&self, open: &Open) -> Value {
        let meta = self.launch.agent.profile_of_its_kind().session_meta(&self.launch.additions);
        json!({"cwd": open.cwd, "mcpServers": open.mcp_servers, "_meta": meta})
    }

    /// Only a new session shows the agent's defaults, which a resumed one has to be given.
    async fn fill_in_defaults(&mut self, open: &mut Open) -> Result<(), Failure> {
        let answer = self.call(METHODS.session_new, NewSessionRequest::new(&open.cwd)).await?;
        let new = answer.map_err(|error| self.failure(&error))?;
        if open.reverted.model && open.model.is_none() {
            open.model = choices::current(&new, Setting::Model);
        }
        if open.reverted.mode && open.mode.is_none() {
            open.mode = choices::current(&new, Setting::Mode);
        }
        if let Some(new) = view::<Option<NewSessionResponse>>(&new).filter(|_| self.can_close()) {
            let _ =
                self.call(METHODS.session_close, CloseSessionRequest::new(new.session_id)).await?;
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
            let answer = self.call(METHODS.session_new, self.session_params(&open)).await?;
            self.pipe.memo.options = answer.map_err(|error| self.failure(&error))?;
            let new = view::<Option<NewSessionResponse>>(&self.pipe.memo.options);
            let id = new.map(|new| new.session_id.to_string()).unwrap_or_default().parse();
            self.pipe.memo.session = Some(id.map_err(|e| {
                Failure::new(Cause::Refused, format!("the agent's answer is unusable: {e}"))
            })?);
        }
        for (setting, wanted) in [(Setting::Model, &open.model), (Setting::Mode, &open.mode)] {
            match self.choose(setting, wanted.as_deref()).await? {
                Ok(()) => {}
                // Work that is under way goes on with the default model, but never in a wider mode.
                Err(problem) if setting == Setting::Model && open.resume.is_some() => {
                    self.report(Fact::Warning(problem))
                }
                Err(problem) => {
                    let hint =
                        format!("choose another with `tote set CHAT --{} NAME`", setting.name());
                    return Err(Failure::new(Cause::Refused, problem).hint(hint));
                }
            }
        }
        if self.adapter_hides_exit() {
            self.tree.survey();
        }
        self.turn.model = open.model.clone();
        self.turn.mode = open.mode.clone();
        self.open = Some(open);
        self.pipe.save_memo();
        self.report_choices();
        self.report(Fact::Ready { session: self.pipe.memo.session.clone(), resumed });
        Ok(())
    }

    /// Logs the session's models and modes as an update, so that every face can offer them.
    fn report_choices(&mut self) {
        let options = choices::to_log(&self.pipe.memo.options);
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
        let can = self.pipe.memo.capabilities();
        let can_resume = can.session_capabilities.resume.is_some();
        // Loading is slower, but its replay shows whether anything was restored.
        let load = can.load_session && !(vouched_for && can_resume);
        if !load && !can_resume {
            return Ok(false);
        }
        self.replayed = load.then_some(0);
        let method = if load { METHODS.session_load } else { METHODS.session_resume };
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
            (Err(error), _) if error.code == ErrorCode::AuthRequired => {
                return Err(self.failure(&error));
            }
            (Err(error), _) => self.failure(&error).message,
        };
        self.report(Fact::Warning(format!("the agent could not resume its session: {problem}")));
        Ok(false)
    }

    /// The inner error is for the user.
    pub(super) async fn choose(
        &mut self,
        setting: Setting,
        wanted: Option<&str>,
    ) -> Result<Result<(), String>, Failure> {
        let Some(wanted) = wanted else { return Ok(Ok(())) };
        let session = self.pipe.memo.session_id();
        let name = setting.name();
        let option = choices::config_option(&self.pipe.memo.options, setting);
        let answer = match &option {
            Some(option)
                if setting == Setting::Mode && self.open.is_none() && option.current == wanted =>
            {
                return Ok(Ok(()));
            }
            Some(option) => {
                let set = SetSessionConfigOptionRequest::new(session, option.id.clone(), wanted);
                self.call(METHODS.session_set_config_option, set).await?
            }
            None => {
                let set = json!({"sessionId": session, format!("{name}Id"): wanted});
                self.call(&format!("session/set_{name}"), set).await?
            }
        };
        let why = match (answer, option) {
            (Ok(answer), option) => {
                if option.is_some() {
                    choices::renew(&mut self.pipe.memo.options, &answer);
                    self.pipe.save_memo();
                }
                return Ok(Ok(()));
            }
            // Claude Code resumes with a model's full name, but lets only its short one be chosen.
            (Err(_), Some(option)) if option.current == wanted => return Ok(Ok(())),
            (Err(_), Some(option)) if !option.values.is_empty() => {
                format!("it has {}", option.values.join(", "))
            }
            (Err(error), _) => self.failure(&error).message,
        };
        Ok(Err(format!("{} refused the {name} {wanted:?}: {why}", self.launch.agent.name)))
    }
}
