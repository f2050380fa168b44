//! The servers' prompts, each as `SERVER__NAME`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rmcp::model::{
    CompleteRequestParams, CompleteResult, GetPromptRequestParams, GetPromptResponse,
    ListPromptsRequest, Prompt, Reference,
};
use rmcp::{ErrorData, ServiceError};

use super::connection::Connection;
use super::pages;
use super::upstream::Upstream;

/// A client may not start its model until it has the list.
const LISTED_WITHIN: Duration = Duration::from_secs(2);

/// The servers whose prompts a client may have.
pub(super) struct Prompts(pub Vec<Arc<Upstream>>);

fn prefix(upstream: &Upstream) -> String {
    format!("{}__", upstream.config.name)
}

impl Prompts {
    /// A server that does not answer costs only its own.
    pub async fn list(&self) -> Vec<Prompt> {
        let of_server = async |upstream: &Arc<Upstream>| {
            let listing = async {
                let connection = upstream.connect().await.ok()?;
                let listed =
                    pages::read(&connection.peer, "prompts", ListPromptsRequest::with_param).await;
                listed.map_err(|error| connection.note_failure(&error)).ok()
            };
            let listed = tokio::time::timeout(LISTED_WITHIN, listing).await.ok()??;
            let readable = listed.items.into_iter().map(serde_json::from_value);
            let mut prompts: Vec<Prompt> = readable.flatten().collect();
            for prompt in &mut prompts {
                prompt.name.insert_str(0, &prefix(upstream));
            }
            Some(prompts)
        };
        let lists = join_all(self.0.iter().map(of_server)).await;
        lists.into_iter().flatten().flatten().collect()
    }

    pub async fn get(
        &self,
        mut request: GetPromptRequestParams,
    ) -> Result<GetPromptResponse, ErrorData> {
        let upstream = self.owner(&mut request.name)?;
        request.meta = None;
        let get = async |connection: Arc<Connection>| {
            connection.peer.get_prompt_once(request.clone()).await
        };
        match relay(upstream, get).await? {
            complete @ GetPromptResponse::Complete(_) => Ok(complete),
            _ => Err(ErrorData::internal_error(
                "the prompt wants input, which toolscript passes on only for tools",
                None,
            )),
        }
    }

    pub async fn complete(
        &self,
        mut request: CompleteRequestParams,
    ) -> Result<CompleteResult, ErrorData> {
        let Reference::Prompt(prompt) = &mut request.r#ref else {
            return Ok(CompleteResult::default());
        };
        let upstream = self.owner(&mut prompt.name)?;
        request.meta = None;
        let complete =
            async |connection: Arc<Connection>| match connection.capabilities().completions {
                Some(_) => connection.peer.complete(request.clone()).await,
                None => Ok(CompleteResult::default()),
            };
        relay(upstream, complete).await
    }

    /// Takes the server's part off the name.
    fn owner(&self, name: &mut String) -> Result<&Arc<Upstream>, ErrorData> {
        let owners = self
            .0
            .iter()
            .filter(|upstream| name.starts_with(&prefix(upstream)));
        let owner = owners.max_by_key(|upstream| upstream.config.name.len());
        let owner = owner.ok_or_else(|| {
            ErrorData::invalid_params(format!("there is no prompt {name:?}"), None)
        })?;
        name.drain(..prefix(owner).len());
        Ok(owner)
    }
}

/// Such a request changes nothing, so one that meets a lost session or a server that has stopped is sent again.
async fn relay<T, F>(
    upstream: &Arc<Upstream>,
    request: impl Fn(Arc<Connection>) -> F,
) -> Result<T, ErrorData>
where
    F: Future<Output = Result<T, ServiceError>>,
{
    let failed = |why| ErrorData::internal_error(why, None);
    let mut is_first = true;
    loop {
        let connection = upstream.connect().await.map_err(failed)?;
        let _under_way = connection.note_other_request();
        let cause = match request(connection.clone()).await {
            Ok(response) => return Ok(response),
            Err(ServiceError::McpError(error)) => {
                let message = connection.redact(&error.message);
                return Err(ErrorData::new(error.code, message, None));
            }
            Err(error) => connection.note_failure(&error),
        };
        if connection.is_open() || !std::mem::take(&mut is_first) {
            return Err(failed(format!(
                "the server {:?} did not answer: {cause}",
                upstream.config.name
            )));
        }
    }
}
