//! Collects what a run has for the model, within the limits.

use std::sync::Arc;

use super::results::Audience;
use crate::checkpoint::format2::Carried;
use crate::ending::{Ending, Failure, FailureKind};
use crate::limits::Limits;
use crate::media::Media;
use crate::record::{CallOutcome, PrintedItems, Success, Undelivered};

#[derive(Default)]
pub(super) struct Delivery {
    undelivered: Undelivered,
    /// The last call, in call order, to ask for a model.
    model_call: Option<usize>,
    /// Over the whole run.
    media_items: usize,
    media_bytes: usize,
}

impl Delivery {
    pub fn undelivered(&self) -> &Undelivered {
        &self.undelivered
    }

    pub fn print(&mut self, text: Arc<str>) {
        self.undelivered.transcript.push(text);
    }

    pub fn add_media(&mut self, media: Media, limits: &Limits) -> Result<(), String> {
        if self.media_items >= limits.media_items {
            return Err(format!(
                "there is too much media (media_items is {})",
                limits.media_items
            ));
        }
        if self.media_bytes + media.bytes() > limits.media_bytes {
            return Err(format!(
                "the media is too large (media_bytes is {})",
                limits.media_bytes
            ));
        }
        self.media_items += 1;
        self.media_bytes += media.bytes();
        self.undelivered.media.push(media);
        Ok(())
    }

    /// Media that is over the limits is left out, and the model is told.
    pub fn attach(&mut self, media: Media, limits: &Limits) {
        if self.add_media(media, limits).is_err() {
            self.undelivered.media_left_out += 1;
        }
    }

    /// Takes what a call's outcome has for the model, and gives the ending that it brings, if any.
    pub fn take_in(
        &mut self,
        call: usize,
        outcome: &CallOutcome,
        audience: Audience,
        limits: &Limits,
    ) -> Option<Ending> {
        match (outcome, audience) {
            (CallOutcome::Done(success), _) => {
                self.keep(call, success, limits);
                if audience == Audience::Model && success.retained.is_none() {
                    self.print(success.value.text.as_str().into());
                }
                if success.terminates_turn {
                    return Some(Ending::Terminated);
                }
                (audience == Audience::Model).then_some(Ending::Completed)
            }
            (CallOutcome::Failed(error), Audience::Model) => Some(Ending::Failed(Failure::new(
                FailureKind::Tool,
                format!("ToolError: {error}"),
            ))),
            _ => None,
        }
    }

    fn keep(&mut self, call: usize, success: &Success, limits: &Limits) {
        for media in &success.attachments {
            self.attach(media.clone(), limits);
        }
        let undelivered = &mut self.undelivered;
        undelivered.terminates_turn |= success.terminates_turn;
        if let Some(entry) = &success.retained {
            let bytes = undelivered.retained_bytes + entry.len();
            if bytes <= limits.response_chars.saturating_mul(16) {
                undelivered.retained_bytes = bytes;
                undelivered.retained.insert(call, Some(entry.clone()));
            } else {
                undelivered.retained.insert(call, None);
            }
        }
        if success.model_override.is_some() && self.model_call.is_none_or(|earlier| earlier < call)
        {
            self.model_call = Some(call);
            undelivered.model_override = success.model_override.clone();
        }
    }

    pub fn terminate_turn(&mut self) {
        self.undelivered.terminates_turn = true;
    }

    /// Drops the retained context, and gives the calls that it came from.
    pub fn give_up_context(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.undelivered.retained)
            .into_keys()
            .collect()
    }

    /// Hands over all that is new since the last time.
    pub fn take(&mut self) -> Undelivered {
        let transcript = PrintedItems::after(self.undelivered.transcript.count());
        std::mem::replace(
            &mut self.undelivered,
            Undelivered {
                transcript,
                ..Undelivered::default()
            },
        )
    }

    pub fn replace_with(&mut self, carried: Carried) {
        let mut transcript = PrintedItems::after(carried.printed_before);
        for item in carried.head.into_iter().chain(carried.tail) {
            transcript.push(item);
        }
        transcript.skip(carried.lost);
        let entries = carried
            .retained
            .iter()
            .filter_map(|(_, entry)| entry.as_ref());
        self.undelivered = Undelivered {
            transcript,
            media: carried.media,
            media_left_out: carried.media_left_out,
            retained_bytes: entries.map(|entry| entry.len()).sum(),
            retained: carried.retained.into_iter().collect(),
            model_override: carried.model_override,
            terminates_turn: false,
        };
        (self.media_items, self.media_bytes) = carried.media_used;
    }
}
