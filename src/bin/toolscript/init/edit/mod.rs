//! Small, reversible changes to a JSON or TOML file, which leave the rest of its text alone.

mod json;
mod toml;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Result;

/// Each has the keys that lead to a member, and the value that comes or goes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Edit {
    Add(Vec<String>, Value),
    Remove(Vec<String>, Value),
    /// Appends an item to a list.
    Push(Vec<String>, Value),
    /// Takes an item out of a list.
    Pull(Vec<String>, Value),
}

pub fn at<'a>(root: &'a Value, keys: &[impl AsRef<str>]) -> Option<&'a Value> {
    keys.iter()
        .try_fold(root, |value, key| value.get(key.as_ref()))
}

pub fn owned(keys: &[impl AsRef<str>]) -> Vec<String> {
    keys.iter().map(|key| key.as_ref().to_owned()).collect()
}

impl Edit {
    /// Adds a member, with the objects that lead to it. `None` if it is there already.
    pub fn adding(root: &Value, keys: &[impl AsRef<str>], mut value: Value) -> Option<Self> {
        let depth = (1..=keys.len()).find(|&depth| at(root, &keys[..depth]).is_none())?;
        for key in keys[depth..].iter().rev() {
            value = json!({ key.as_ref(): value });
        }
        Some(Self::Add(owned(&keys[..depth]), value))
    }

    pub fn keys(&self) -> &[String] {
        let (Self::Add(keys, _)
        | Self::Remove(keys, _)
        | Self::Push(keys, _)
        | Self::Pull(keys, _)) = self;
        keys
    }

    /// The edit's effect on the data. `None` if the data has another shape.
    fn change(&self, root: &mut Value) -> Option<()> {
        let (last, parents) = self.keys().split_last()?;
        let parent = parents
            .iter()
            .try_fold(root, |value, key| value.get_mut(key));
        let parent = parent?.as_object_mut()?;
        match self {
            Self::Add(_, value) => drop(parent.insert(last.clone(), value.clone())),
            Self::Remove(..) => drop(parent.remove(last)),
            Self::Push(_, item) => parent.get_mut(last)?.as_array_mut()?.push(item.clone()),
            Self::Pull(_, item) => {
                let list = parent.get_mut(last)?.as_array_mut()?;
                list.remove(list.iter().position(|listed| listed == item)?);
            }
        }
        Some(())
    }
}

#[derive(Clone, Copy)]
pub enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension() {
            Some(ending) if ending == "toml" => Self::Toml,
            _ => Self::Json,
        }
    }

    pub fn parse(self, text: &str) -> Result<Value> {
        let (_, text) = split_bom(text);
        match self {
            Self::Json => json::parse(text),
            Self::Toml => toml::parse(text),
        }
    }

    /// Reads the new text back, and fails unless its data differs by exactly this edit.
    pub fn apply(self, text: &str, edit: &Edit) -> Result<String> {
        let name = edit.keys().join(".");
        let mut expected = self.parse(text)?;
        edit.change(&mut expected).ok_or_else(|| {
            format!("{name} cannot be changed: it, or what holds it, has the wrong type")
        })?;
        let (bom, text) = split_bom(text);
        let edited = match self {
            Self::Json => json::apply(text, edit),
            Self::Toml => toml::apply(text, edit),
        };
        match edited {
            Some(edited) if self.parse(&edited).is_ok_and(|data| data == expected) => {
                Ok(format!("{bom}{edited}"))
            }
            _ => Err(format!("{name} cannot be changed safely. Is a key given twice?").into()),
        }
    }
}

fn split_bom(text: &str) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches('\u{feff}').len())
}

fn newline(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}
