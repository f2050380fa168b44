//! How format 2 stores a [`ToolError`], for `#[serde(with)]`.
//!
//! Its data is stored as JSON text. A script can see the order of the data's keys, and both the
//! checkpoint's digest and a host's database reorder the keys of a JSON value.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::output::ToolError;

#[derive(Serialize, Deserialize)]
struct StoredError {
    /// Written without its `data`, which an older journal has here.
    #[serde(flatten)]
    error: ToolError,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    data_json: Option<String>,
}

impl StoredError {
    fn new(error: &ToolError) -> Self {
        let mut error = error.clone();
        let data_json = error.data.take().map(|data| data.to_string());
        Self { error, data_json }
    }

    fn into_error<E: serde::de::Error>(mut self) -> Result<ToolError, E> {
        if let Some(json) = &self.data_json {
            let data: Value = serde_json::from_str(json).map_err(E::custom)?;
            self.error.data = Some(Arc::new(data));
        }
        Ok(self.error)
    }
}

pub(super) fn serialize<S: Serializer>(error: &ToolError, to: S) -> Result<S::Ok, S::Error> {
    StoredError::new(error).serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<ToolError, D::Error> {
    StoredError::deserialize(from)?.into_error()
}

/// The same for the error of a `Result`.
pub(super) mod in_result {
    use super::{Deserialize, Deserializer, Serialize, Serializer, StoredError, ToolError};

    pub fn serialize<T: Serialize, S: Serializer>(
        result: &Result<T, ToolError>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        result.as_ref().map_err(StoredError::new).serialize(to)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Result<T, ToolError>, D::Error> {
        match Result::<T, StoredError>::deserialize(from)? {
            Ok(success) => Ok(Ok(success)),
            Err(stored) => Ok(Err(stored.into_error()?)),
        }
    }
}
