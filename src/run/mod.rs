//! One run as a state machine, with no I/O, no locks and no clock.
//!
//! A driver tells the [`Machine`] what has happened with `handle` and `handle_message`, carries out
//! what `poll_action` gives, and comes back by `poll_timeout`. `machine` decides how a run ends,
//! `conversation` deals with the worker, `admission` picks the next call, `pipeline` takes each call
//! through its states, and `pause` decides when to stop waiting for approvals.

mod admission;
mod advice;
mod approval;
mod archive;
mod budget;
mod calls;
mod check;
mod common;
mod conversation;
mod delivery;
mod io;
mod journal;
mod machine;
mod pause;
mod pipeline;
mod replay;
mod reporter;
mod restore;
mod results;
mod reuse;
mod script;
mod spares;
mod stage;
mod store;
#[cfg(test)]
mod tests;
mod timers;
mod trace;
mod unmatched;

pub(crate) use self::approval::ApprovalDecision;
pub(crate) use self::archive::Archive;
pub(crate) use self::calls::AwaitedInput;
pub(crate) use self::common::Setup;
pub(crate) use self::io::{Action, Context, Input, Release};
pub(crate) use self::machine::Machine;
pub(crate) use self::restore::RunParts;
pub(crate) use self::results::Audience;
pub(crate) use self::store::Store;
