//! What a server asks the user during a call.

use std::sync::Arc;

use futures::future::BoxFuture;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Value, json};

use crate::{Call, printable};

/// A server's question for the user.
#[derive(Clone, Debug)]
pub struct Elicitation {
    server: String,
    request: ElicitRequestParams,
}

/// The user's answer to an [`Elicitation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// With the form's values, or with null for a page.
    Accept(Value),
    /// The user said no.
    Decline,
    /// The user dismissed the question.
    Cancel,
    /// Nobody could be asked. The server gets this as an error.
    Unavailable(String),
}

#[derive(Clone)]
pub(crate) struct Elicitor(
    pub Arc<dyn Fn(Call, Elicitation) -> BoxFuture<'static, Answer> + Send + Sync>,
);

impl std::fmt::Debug for Elicitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Elicitor")
    }
}

impl Elicitation {
    /// The server's name in the configuration.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The question under the server's name, safe to show.
    pub fn message(&self) -> String {
        let request = json!(self.request);
        let message = request["message"].as_str().unwrap_or_default();
        printable(&format!("The server {:?} asks:\n{message}", self.server))
    }

    /// The JSON Schema of the answer, if this is a form. Its titles and descriptions are safe to show.
    pub fn form(&self) -> Option<Value> {
        let mut form = json!(self.request).get_mut("requestedSchema")?.take();
        make_printable(&mut form);
        Some(form)
    }

    /// The page that the user is asked to open, if this is no form.
    pub fn url(&self) -> Option<&str> {
        match &self.request {
            ElicitRequestParams::UrlElicitationParams { url, .. } => Some(url),
            _ => None,
        }
    }

    /// As our own client is asked it.
    pub(super) fn relayed(&self) -> ElicitRequestParams {
        let mut relayed = json!(self.request);
        relayed["message"] = self.message().into();
        if let Some(form) = self.form() {
            relayed["requestedSchema"] = form;
        }
        // Such as its progress token, which would mean something else to our client.
        relayed["_meta"].take();
        serde_json::from_value(relayed).expect("only texts have changed")
    }
}

fn make_printable(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(members) => {
            for (key, member) in members {
                match member {
                    Value::String(text) if ["title", "description"].contains(&key.as_str()) => {
                        *text = printable(text)
                    }
                    _ => make_printable(member),
                }
            }
        }
        _ => {}
    }
}

impl From<Option<ElicitResult>> for Answer {
    fn from(result: Option<ElicitResult>) -> Self {
        match result {
            Some(result) if result.action == ElicitationAction::Accept => {
                Self::Accept(result.content.unwrap_or_default())
            }
            Some(result) if result.action == ElicitationAction::Decline => Self::Decline,
            _ => Self::Cancel,
        }
    }
}

/// Asks whoever stands behind the call. The error says why nobody could be asked.
pub(super) async fn ask(
    server: &str,
    call: &Call,
    request: ElicitRequestParams,
) -> Result<ElicitResult, String> {
    let Elicitor(hook) = call
        .run
        .elicitor
        .as_ref()
        .ok_or("this host cannot ask its user")?;
    let asking = hook(
        call.clone(),
        Elicitation {
            server: server.into(),
            request,
        },
    );
    match call
        .cancellation()
        .run_until_cancelled(asking)
        .await
        .unwrap_or(Answer::Cancel)
    {
        Answer::Accept(Value::Null) => Ok(ElicitResult::new(ElicitationAction::Accept)),
        Answer::Accept(content) => {
            Ok(ElicitResult::new(ElicitationAction::Accept).with_content(content))
        }
        Answer::Decline => Ok(ElicitResult::new(ElicitationAction::Decline)),
        Answer::Cancel => Ok(ElicitResult::new(ElicitationAction::Cancel)),
        Answer::Unavailable(why) => Err(why),
    }
}
