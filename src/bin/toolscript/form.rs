//! A server's question, asked on the terminal.

use std::io;

use serde_json::{Map, Value};
use toolscript::mcp::{Answer, Elicitation};

use crate::keyboard::ask;
use crate::terminal;

pub async fn fill_in(question: &Elicitation) -> io::Result<Answer> {
    let (message, server) = (question.message(), question.server());
    let invitation = match question.url() {
        Some(url) => format!("{url}\nWill you open that page for {server:?}?"),
        None => format!("Answer {server:?}?"),
    };
    let consent = ask(&format!("{message}\n{invitation} [y]es, [N]o: ")).await?;
    if !is_yes(&consent) {
        return Ok(Answer::Decline);
    }
    let Some(form) = question.form() else {
        return Ok(Answer::Accept(Value::Null));
    };
    let mut values = Map::new();
    for (name, field) in form["properties"].as_object().into_iter().flatten() {
        let is_required = form["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        values.extend(
            ask_for(name, field, is_required)
                .await?
                .map(|value| (name.clone(), value)),
        );
    }
    Ok(Answer::Accept(values.into()))
}

fn is_yes(answer: &str) -> bool {
    ["y", "yes", "true"].contains(&answer.to_lowercase().as_str())
}

/// Asks until the answer fits the field. An empty one is the default, if there is one.
async fn ask_for(name: &str, field: &Value, is_required: bool) -> io::Result<Option<Value>> {
    let mut prompt = field["title"].as_str().unwrap_or(name).to_owned();
    prompt.extend(
        field["description"]
            .as_str()
            .map(|text| format!(": {text}")),
    );
    prompt.extend(hint(field).map(|hint| format!(" ({hint})")));
    prompt.extend(field.get("default").map(|default| format!(" [{default}]")));
    loop {
        let typed = ask(&format!("{prompt}: ")).await?;
        if typed.is_empty() && (!is_required || field.get("default").is_some()) {
            return Ok(field.get("default").cloned());
        }
        let Some(value) = value(&typed, field) else {
            continue;
        };
        match jsonschema::validator_for(field)
            .map(|rules| rules.validate(&value).map_err(|error| error.to_string()))
        {
            Ok(Err(why)) => terminal::warn(why),
            _ => return Ok(Some(value)),
        }
    }
}

fn hint(field: &Value) -> Option<String> {
    let item = field.get("items").unwrap_or(field);
    let options = ["enum", "oneOf", "anyOf"]
        .iter()
        .find_map(|key| item[key].as_array());
    let choices = options.map(|options| {
        let choice = |option: &Value| match (option["const"].as_str(), option["title"].as_str()) {
            (Some(value), Some(title)) => format!("{value} for {title}"),
            (value, _) => value.or(option.as_str()).unwrap_or_default().into(),
        };
        options.iter().map(choice).collect::<Vec<_>>().join(", ")
    });
    match field["type"].as_str()? {
        "boolean" => Some("yes or no".into()),
        "array" => Some(format!("any of {}", choices?)),
        _ => choices,
    }
}

fn value(typed: &str, field: &Value) -> Option<Value> {
    match field["type"].as_str() {
        _ if typed.is_empty() => None,
        Some("boolean") => (is_yes(typed)
            || ["n", "no", "false"].contains(&typed.to_lowercase().as_str()))
        .then(|| is_yes(typed).into()),
        Some("number" | "integer") => typed.parse().ok().map(Value::Number),
        Some("array") => Some(typed.split(',').map(str::trim).collect()),
        _ => Some(typed.into()),
    }
}
