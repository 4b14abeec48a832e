//! An agent's question to the user, as fields that any face can ask for.

use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Serialize)]
pub struct Field {
    pub key: String,
    pub title: String,
    pub required: bool,
    /// The JSON Schema type of the answer.
    pub kind: String,
    /// Each value with its label. None for free text.
    pub choices: Vec<(Value, String)>,
    /// For each choice. Most are empty.
    pub descriptions: Vec<String>,
}

/// `form` is the JSON Schema of the answer: an object with flat properties.
pub fn fields(form: &Value) -> Vec<Field> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let field = |(key, property): (&String, &Value)| {
        let kind = property["type"].as_str().unwrap_or("string");
        let one = if kind == "array" { &property["items"] } else { property };
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let plain = list(&one["enum"]).into_iter().map(|value| (value.clone(), word(&value)));
        let titled = [list(&one["oneOf"]), list(&one["anyOf"])].concat();
        let described = titled
            .iter()
            .map(|choice| choice["description"].as_str().unwrap_or_default().to_owned());
        let descriptions = plain.clone().map(|_| String::new()).chain(described).collect();
        let titled = titled.into_iter();
        let titled = titled.map(|choice| {
            (choice["const"].clone(), word(choice.get("title").unwrap_or(&choice["const"])))
        });
        let yes_no = [(true.into(), "yes".into()), (false.into(), "no".into())]
            .into_iter()
            .filter(|_| kind == "boolean");
        Field {
            key: key.clone(),
            title: ["description", "title"]
                .iter()
                .find_map(|name| property[name].as_str())
                .unwrap_or(key)
                .into(),
            required: list(&form["required"]).contains(&key.as_str().into()),
            kind: kind.into(),
            descriptions,
            choices: plain.chain(titled).chain(yes_no).collect(),
        }
    };
    form["properties"].as_object().into_iter().flatten().map(field).collect()
}

impl Field {
    /// Reads what a person typed: a choice's label or number, several with commas, or free text.
    /// None leaves the field out.
    pub fn read(&self, text: &str) -> Result<Option<Value>, String> {
        let text = text.trim();
        match self.kind.as_str() {
            _ if text.is_empty() && self.required => Err(format!("{} needs an answer", self.key)),
            _ if text.is_empty() => Ok(None),
            "array" => text
                // A label may hold commas, so the page gives one a line.
                .split(if text.contains('\n') || self.choice(text).is_ok() { '\n' } else { ',' })
                .map(|part| self.choice(part.trim()))
                .collect::<Result<_, _>>()
                .map(Some),
            _ if !self.choices.is_empty() => self.choice(text).map(Some),
            "integer" => text
                .parse::<i64>()
                .map(|number| Some(number.into()))
                .map_err(|_| format!("{} is a whole number", self.key)),
            "number" => text
                .parse()
                .map(|number| Some(Value::Number(number)))
                .map_err(|_| format!("{} is a number", self.key)),
            _ => Ok(Some(text.into())),
        }
    }

    fn choice(&self, text: &str) -> Result<Value, String> {
        let named = self
            .choices
            .iter()
            .find(|(value, label)| value == text || label.eq_ignore_ascii_case(text));
        let numbered = || self.choices.get(text.parse::<usize>().ok()?.checked_sub(1)?);
        named
            .or_else(numbered)
            .map(|(value, _)| value.clone())
            .ok_or_else(|| format!("{} is one of: {}", self.key, self.menu()))
    }

    /// The choices on one line, numbered.
    pub fn menu(&self) -> String {
        self.choices
            .iter()
            .zip(1..)
            .map(|((_, label), number)| format!("{number}. {label}"))
            .collect::<Vec<_>>()
            .join("  ")
    }
}

/// An answer as the person would recognise it.
pub(crate) fn in_words(form: &Value, answer: &Value) -> String {
    let mut words = Vec::new();
    for field in fields(form) {
        let given = &answer[&field.key];
        for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
            match (field.choices.iter().find(|(choice, _)| choice == value), value) {
                (_, Value::Null) => {}
                (Some((_, text)), _) | (None, Value::String(text)) => words.push(text.clone()),
                (None, other) => words.push(other.to_string()),
            }
        }
    }
    words.join(", ")
}

/// The whole answer, from one text for each field, in order. Missing texts count as empty.
pub fn answer(form: &Value, texts: &[String]) -> Result<Value, String> {
    let texts = texts.iter().map(String::as_str).chain(std::iter::repeat(""));
    let read = |(field, text): (Field, &str)| {
        Some(field.read(text).transpose()?.map(|value| (field.key, value)))
    };
    fields(form)
        .into_iter()
        .zip(texts)
        .filter_map(read)
        .collect::<Result<_, _>>()
        .map(Value::Object)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn typed_answers_take_the_types_that_the_form_asks_for() {
        let form = json!({"required": ["db"], "properties": {
            "db": {"oneOf": [{"const": "pg", "title": "Postgres"}, {"const": "lite"}]},
            "tags": {"type": "array", "items": {"enum": ["a", "b", "c, d"]}},
            "port": {"type": "integer"}, "sure": {"type": "boolean"}, "note": {},
        }});
        let of = |texts: &[&str]| {
            answer(&form, &texts.iter().map(|text| text.to_string()).collect::<Vec<_>>())
        };
        assert_eq!(
            of(&["postgres", "2, a", "80", "No"]),
            Ok(json!({"db": "pg", "tags": ["b", "a"], "port": 80, "sure": false}))
        );
        assert_eq!(of(&["1", "c, d"]), Ok(json!({"db": "pg", "tags": ["c, d"]})));
        assert_eq!(of(&["1", "a\nc, d"]), Ok(json!({"db": "pg", "tags": ["a", "c, d"]})));
        assert_eq!(of(&["1", "", "7.5"]), Err("port is a whole number".into()));
        assert_eq!(of(&["3"]), Err("db is one of: 1. Postgres  2. lite".into()));
        assert_eq!(of(&[]), Err("db needs an answer".into()));
    }
}
