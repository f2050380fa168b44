//! A call's arguments on their way through validation and approval.

use std::sync::Arc;

use serde_json::Value;

use super::calls::CallRow;
use super::results::{ERROR_CHARS, too_deep};
use crate::call::Approval;
use crate::catalog::{CatalogEntry, Unlisted};
use crate::clip;
use crate::json_size::{JsonSize, nests_deeper};
use crate::limits::{Limits, VALUE_DEPTH};
use crate::output::{ToolError, ToolErrorKind};

/// What those who have been asked about a call have made of it.
pub(crate) struct ApprovalDecision {
    pub(super) args: Result<Arc<Value>, ToolError>,
    pub(super) is_replaced: bool,
    pub(super) is_put_off: bool,
}

impl ApprovalDecision {
    /// Before anyone has been asked about these valid arguments.
    pub fn new(args: Arc<Value>) -> Self {
        Self {
            args: Ok(args),
            is_replaced: false,
            is_put_off: false,
        }
    }

    pub fn refused(error: ToolError) -> Self {
        Self {
            args: Err(error),
            is_replaced: false,
            is_put_off: false,
        }
    }

    /// One answer about a call that waits for it.
    pub fn about(call: &CallRow, approval: Approval) -> Self {
        let mut decision = match call.valid_args() {
            Ok(args) => Self::new(Arc::new(args)),
            Err(error) => Self::refused(error),
        };
        decision.apply(call.entry(), approval);
        decision
    }

    /// What to ask the next approver about, unless the call is refused.
    pub fn args(&self) -> Option<&Arc<Value>> {
        self.args.as_ref().ok()
    }

    /// Adds one approver's answer. A denial stands even after another has put the call off.
    pub fn apply(&mut self, entry: &CatalogEntry, approval: Approval) {
        match approval {
            Approval::Allow => {}
            Approval::Replace(args) if nests_deeper(&args, VALUE_DEPTH) => {
                self.args = Err(too_deep())
            }
            Approval::Replace(args) => {
                self.args = entry.check(args, Unlisted::Refused).map(Arc::new);
                self.is_replaced = true;
            }
            Approval::Deny(reason) => self.args = Err(denial(entry, &reason)),
            Approval::Later => self.is_put_off = true,
        }
    }
}

pub(super) fn denial(entry: &CatalogEntry, reason: &str) -> ToolError {
    let reason = clip::middle(reason, ERROR_CHARS);
    ToolError::new(
        ToolErrorKind::Denied,
        format!("{} was denied: {reason}", entry.tool.name()),
    )
}

pub(super) fn validate(
    entry: &CatalogEntry,
    json: &str,
    unlisted: Unlisted,
) -> Result<Value, ToolError> {
    match serde_json::from_str(json) {
        Ok(args) => entry.check(args, unlisted),
        Err(error) => Err(ToolError::new(
            ToolErrorKind::InvalidArguments,
            error.to_string(),
        )),
    }
}

/// A call's arguments as JSON, or why the script could not give them so.
pub(super) type RawArgs<'a> = Result<&'a str, (ToolErrorKind, &'a str)>;

/// The arguments and their parsed size, if the limits allow them.
pub(super) fn measure<'a>(
    entry: &CatalogEntry,
    args: RawArgs<'a>,
    limits: &Limits,
) -> Result<(&'a str, usize), ToolError> {
    let refuse = |kind, why: &str| {
        let why = clip::middle(why, 1000);
        ToolError::new(
            kind,
            format!("invalid arguments for {}: {why}", entry.tool.name()),
        )
    };
    let args = args.map_err(|(kind, why)| refuse(kind, why))?;
    if args.len() > limits.value_bytes {
        return Err(refuse(
            ToolErrorKind::TooLarge,
            "the value is over value_bytes",
        ));
    }
    let size = JsonSize::of(args).parsed_bytes();
    if size > limits.held_bytes() {
        return Err(refuse(
            ToolErrorKind::TooLarge,
            "the value has too many members to fit memory_mb",
        ));
    }
    Ok((args, size))
}
