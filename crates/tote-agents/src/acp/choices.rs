//! The models and modes that an agent offers in the answer that opens a session.

use agent_client_protocol_schema::v1::{
    LoadSessionResponse, SessionConfigId, SessionConfigKind, SessionConfigOption,
    SessionConfigOptionCategory, SessionConfigSelectOption, SessionConfigSelectOptions,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::view;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    Model,
    Mode,
}

impl Setting {
    pub(super) fn name(self) -> &'static str {
        match self {
            Setting::Model => "model",
            Setting::Mode => "mode",
        }
    }

    fn category(self) -> SessionConfigOptionCategory {
        match self {
            Setting::Model => SessionConfigOptionCategory::Model,
            Setting::Mode => SessionConfigOptionCategory::Mode,
        }
    }
}

pub(super) struct Choice {
    pub id: SessionConfigId,
    pub current: String,
    pub values: Vec<String>,
}

/// What is set with `session/set_config_option`.
pub(super) fn config_option(answer: &Value, setting: Setting) -> Option<Choice> {
    find(view::<LoadSessionResponse>(answer).config_options?, setting)
}

/// In either form.
pub(super) fn current(answer: &Value, setting: Setting) -> Option<String> {
    let choice = config_option(answer, setting).or_else(|| find(older_forms(answer), setting));
    choice.map(|choice| choice.current)
}

/// The agent's options in its own words, then those of the older forms that they lack.
pub(super) fn to_log(answer: &Value) -> Vec<Value> {
    let typed = view::<LoadSessionResponse>(answer).config_options.unwrap_or_default();
    let is_new = |old: &SessionConfigOption| typed.iter().all(|new| new.category != old.category);
    let older = older_forms(answer).into_iter().filter(is_new).map(|option| json!(option));
    view::<Raw>(answer).config_options.into_iter().chain(older).collect()
}

/// Takes the options that the agent gives in its answer to a change, if it gives any.
pub(super) fn renew(answer: &mut Value, to_change: &Value) {
    let options = view::<Raw>(to_change).config_options;
    if !options.is_empty() {
        answer["configOptions"] = options.into();
    }
}

fn find(options: Vec<SessionConfigOption>, setting: Setting) -> Option<Choice> {
    let option = options.into_iter().find(|option| {
        option.category == Some(setting.category()) || &*option.id.0 == setting.name()
    })?;
    let SessionConfigKind::Select(select) = option.kind else { return None };
    let all = match select.options {
        SessionConfigSelectOptions::Ungrouped(all) => all,
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.into_iter().flat_map(|group| group.options).collect()
        }
        _ => Vec::new(),
    };
    let values = all.iter().map(|one| one.value.to_string()).collect();
    Some(Choice { id: option.id, current: select.current_value.to_string(), values })
}

/// With the fields that the schema's types drop.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Raw {
    config_options: Vec<Value>,
}

/// This form never became part of the protocol, and agents send it still.
#[derive(Default, Deserialize)]
struct WithModels {
    models: Option<Models>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Models {
    current_model_id: String,
    available_models: Vec<Model>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Model {
    model_id: String,
    name: String,
}

fn older_forms(answer: &Value) -> Vec<SessionConfigOption> {
    let select = |setting: Setting, current: String, all: Vec<SessionConfigSelectOption>| {
        SessionConfigOption::select(setting.name(), setting.name(), current, all)
            .category(setting.category())
    };
    let modes = view::<LoadSessionResponse>(answer).modes.map(|modes| {
        let all = modes.available_modes.into_iter();
        let all = all.map(|mode| SessionConfigSelectOption::new(mode.id.0, mode.name));
        select(Setting::Mode, modes.current_mode_id.to_string(), all.collect())
    });
    let models = view::<WithModels>(answer).models.map(|models| {
        let all = models.available_models.into_iter();
        let all = all.map(|model| SessionConfigSelectOption::new(model.model_id, model.name));
        select(Setting::Model, models.current_model_id, all.collect())
    });
    modes.into_iter().chain(models).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer() -> Value {
        let group =
            json!({"group": "g", "name": "G", "options": [{"value": "big", "name": "Big"}]});
        json!({
            "configOptions": [{
                "id": "brain", "name": "Brain", "category": "model", "type": "select",
                "currentValue": "big", "options": [group], "newerField": 1,
            }],
            "modes": {"currentModeId": "plan", "availableModes": [{"id": "plan", "name": "Plan"}]},
            "models": {"currentModelId": "old", "availableModels": []},
        })
    }

    #[test]
    fn a_config_option_goes_before_the_older_form_and_may_have_groups() {
        let model = config_option(&answer(), Setting::Model).unwrap();
        assert_eq!((&*model.id.0, model.values), ("brain", vec!["big".to_owned()]));
        assert_eq!(current(&answer(), Setting::Model).unwrap(), "big");
        assert!(config_option(&answer(), Setting::Mode).is_none());
        assert_eq!(current(&answer(), Setting::Mode).unwrap(), "plan");
    }

    #[test]
    fn the_log_keeps_fields_that_the_schema_does_not_know() {
        let mode = json!({
            "id": "mode", "name": "mode", "category": "mode", "type": "select",
            "currentValue": "plan", "options": [{"value": "plan", "name": "Plan"}],
        });
        assert_eq!(to_log(&answer()), [answer()["configOptions"][0].clone(), mode]);
    }
}
