//! Settings that point each real agent at the stand-in model, with a dummy key and no onboarding.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use crate::{Machine, Model, top};

const KEY: &str = "dummy-key-for-the-stand-in-model";

impl Machine {
    /// As if the user had said yes to the agent's question about the project.
    pub fn trust_project(&self, agent: &str) {
        let project = self.project.to_str().unwrap();
        match agent {
            "claude" => {
                let mut state: serde_json::Value =
                    serde_json::from_str(&self.read("~/.claude.json")).unwrap();
                state["projects"][project]["hasTrustDialogAccepted"] = true.into();
                self.write("~/.claude.json", state.to_string());
            }
            "codex" => self.write(
                "~/.codex/config.toml",
                format!(
                    "{}[projects.{project:?}]\ntrust_level = 'trusted'\n",
                    self.read("~/.codex/config.toml")
                ),
            ),
            _ => self.write("~/.pi/agent/trust.json", json!({project: true}).to_string()),
        }
    }

    /// Takes all other real agents off the PATH, since `doctor` would start each of them.
    pub fn with_only(mut self, agents: &[&str]) -> Machine {
        let all = top().join(".cache/agents/node_modules/.bin");
        let few = self.path("~/../agents");
        std::fs::create_dir(&few).unwrap();
        for program in std::fs::read_dir(all).unwrap().map(Result::unwrap) {
            if agents.iter().any(|agent| program.file_name().to_string_lossy().starts_with(agent)) {
                std::os::unix::fs::symlink(program.path(), few.join(program.file_name())).unwrap();
            }
        }
        let few = few.to_str().unwrap();
        let instead =
            |folder| if Path::new(folder).ends_with("node_modules/.bin") { few } else { folder };
        let path = self.env["PATH"].split(':').map(instead).collect::<Vec<_>>().join(":");
        self.set_env("PATH", &path);
        self
    }

    /// Those that point its Claude Code at the model, for a container.
    pub fn claude_variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.env.clone();
        variables.retain(|name, _| name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_"));
        variables
    }

    /// No folder is marked as trusted.
    pub fn install(&mut self, agent: &str, model: &Model) {
        let program =
            format!("{}/../../.cache/agents/node_modules/.bin/{agent}", env!("CARGO_MANIFEST_DIR"));
        assert!(
            std::fs::exists(program).unwrap(),
            "the real agents are not installed: run scripts/test"
        );
        let url = model.url();
        let v1 = format!("{}/v1", model.url());
        // These write their system prompt anew at each start, with the machine's paths in it.
        if ["gemini", "opencode"].contains(&agent) {
            model.allow_edits();
        }
        let variables: &[(&str, &str)] = match agent {
            "claude" => {
                // In its default mode the model rules on each command, which a stand-in cannot do.
                self.write(
                    "~/.claude/settings.json",
                    json!({"permissions": {"defaultMode": "default"}}).to_string(),
                );
                let approved = json!({"approved": [&KEY[KEY.len() - 20..]], "rejected": []});
                self.write(
                    "~/.claude.json",
                    json!({
                        "hasCompletedOnboarding": true,
                        "hasSeenAutoDefaultNudge": true,
                        "customApiKeyResponses": approved,
                    })
                    .to_string(),
                );
                &[
                    ("ANTHROPIC_BASE_URL", &url),
                    ("ANTHROPIC_API_KEY", KEY),
                    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                    ("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"),
                    ("CLAUDE_CODE_MAX_RETRIES", "0"),
                ]
            }
            "codex" => {
                // Later models offer a script tool in place of the shell.
                let config = [
                    "model = 'gpt-5.5'\nmodel_provider = 'local'\ncheck_for_update_on_startup = \
                     false",
                    "analytics.enabled = false\nfeatures.plugins = false",
                    "notice.model_migrations = { 'gpt-5.5' = 'gpt-6-sol' }",
                    &format!(
                        "[model_providers.local]\nname = 'local'\nbase_url = '{v1}'\nwire_api = \
                         'responses'\nenv_key = 'LOCAL_KEY'"
                    ),
                    "request_max_retries = 0\nstream_max_retries = 0\n",
                ];
                self.write("~/.codex/config.toml", config.join("\n"));
                &[("LOCAL_KEY", KEY)]
            }
            "pi" => {
                // As Pi's own catalogue has it for current models.
                let compat = json!({"supportsMidConvoSystemMessages": true});
                let models = json!([{"id": "local", "compat": compat}, {"id": "other"}]);
                let provider = json!({
                    "baseUrl": v1,
                    "api": "openai-completions",
                    "apiKey": KEY,
                    "models": models,
                });
                self.write(
                    "~/.pi/agent/models.json",
                    json!({"providers": {"local": provider}}).to_string(),
                );
                let settings = json!({
                    "defaultProvider": "local",
                    "defaultModel": "local",
                    "quietStartup": true,
                    "retry": {"enabled": false},
                });
                self.write("~/.pi/agent/settings.json", settings.to_string());
                &[("PI_OFFLINE", "1"), ("npm_config_offline", "true")]
            }
            "opencode" => {
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": v1, "apiKey": KEY},
                    "models": {"local": {}},
                });
                let config = json!({
                    "model": "local/local",
                    "provider": {"local": provider},
                    "enabled_providers": ["local"],
                    "autoupdate": false,
                });
                self.write("~/.config/opencode/opencode.json", config.to_string());
                &[("OPENCODE_DISABLE_MODELS_FETCH", "1"), ("npm_config_offline", "true")]
            }
            "gemini" => {
                let settings = json!({
                    "security": {
                        "auth": {"selectedType": "gemini-api-key"},
                        "folderTrust": {"enabled": false},
                    },
                    "general": {"enableAutoUpdate": false},
                    "privacy": {"usageStatisticsEnabled": false},
                    "model": {"name": "gemini-2.5-pro"},
                });
                self.write("~/.gemini/settings.json", settings.to_string());
                &[("GEMINI_API_KEY", KEY), ("GOOGLE_GEMINI_BASE_URL", &url)]
            }
            _ => panic!("{agent} cannot be installed"),
        };
        for (name, value) in variables {
            self.set_env(name, value);
        }
    }
}
