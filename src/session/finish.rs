//! What follows from a call's end, and the report that follows from a run's.

use std::sync::Arc;
use std::time::Duration;

use super::calls::Phase;
use super::run::Run;
use crate::call::{CallStatus, CallSummary, call_id};
use crate::checkpoint::Checkpoint;
use crate::clip;
use crate::ending::{Ending, Failure, FailureKind};
use crate::event::EventKind;
use crate::output::{ToolError, ToolErrorKind};
use crate::protocol::Shape;
use crate::record::{Encoded, Happening, OVERHEAD_BYTES, Success, Undelivered};
use crate::report::{Draft, Report};
use crate::scheduler::Finish;

/// How much of a call's arguments and error a summary shows.
const SUMMARY_CHARS: usize = 1000;

impl Run {
    pub fn finish(&mut self, index: usize, mut result: Result<Success, ToolError>) {
        let finish = match &mut result {
            Ok(success) => {
                self.keep_for_the_model(index, success);
                if success.terminates_turn {
                    Finish::Terminal
                } else {
                    Finish::Succeeded
                }
            }
            Err(error) => {
                // A call that fails once it has been told to stop may have got any distance.
                error.outcome_unknown |= self.ending.is_some();
                self.note_failure();
                Finish::Failed
            }
        };
        let top_level_ending = self
            .record
            .source
            .is_none()
            .then(|| self.show_result(&result));
        if self.ending.is_none() && finish != Finish::Terminal {
            self.script
                .send_result(index, &self.record.calls[index].tool, &result);
            if self.journals(0) {
                self.record
                    .journal
                    .happenings
                    .push(Happening::Settled(index));
            }
        }
        self.record_result(index, result);
        self.close_call(index);
        self.schedule(|scheduler, run| scheduler.handle_finish(run, index, finish));
        if let Some(ending) = top_level_ending {
            self.end(ending);
        }
    }

    fn keep_for_the_model(&mut self, index: usize, success: &Success) {
        for media in &success.attachments {
            self.record.undelivered.media_left_out +=
                usize::from(self.add_media(media.clone()).is_err());
        }
        let room = self.limits().response_chars.saturating_mul(16);
        let undelivered = &mut self.record.undelivered;
        undelivered.terminates_turn |= success.terminates_turn;
        if let Some(entry) = &success.retained {
            let fits = undelivered.retained_bytes + entry.len() <= room;
            undelivered.retained_bytes += if fits { entry.len() } else { 0 };
            undelivered
                .retained
                .insert(index, fits.then(|| entry.clone()));
        }
        if let Some(model) = &success.model_override
            && self.record.model_call.is_none_or(|earlier| earlier < index)
        {
            (self.record.model_call, undelivered.model_override) =
                (Some(index), Some(model.clone()));
        }
    }

    /// A top-level call's result is its run's output or error.
    fn show_result(&mut self, result: &Result<Success, ToolError>) -> Ending {
        match result {
            Ok(Success {
                retained: None,
                value,
                ..
            }) => self.record.undelivered.transcript.push(&value.text),
            Ok(_) => {}
            Err(error) => {
                return Ending::Failed(Failure::new(
                    FailureKind::Tool,
                    format!("ToolError: {error}"),
                ));
            }
        }
        Ending::Completed
    }

    fn record_result(&mut self, index: usize, mut result: Result<Success, ToolError>) {
        let args = self.record.calls[index].args.len();
        self.record.bytes += args
            + OVERHEAD_BYTES
            + result
                .as_ref()
                .map_or_else(|error| error.message.len(), Success::bytes);
        if !self.is_recorded() {
            // Only what a summary shows is kept.
            let call = &mut self.record.calls[index];
            call.args = Arc::new(clip::end(&call.args, SUMMARY_CHARS).into_owned());
            match &mut result {
                Ok(success) => {
                    (success.value, success.retained, success.attachments) =
                        (Encoded::new(Shape::Text, ""), None, Vec::new())
                }
                Err(error) => error.message = clip::end(&error.message, SUMMARY_CHARS).into_owned(),
            }
        }
        self.record.calls[index].result = Some(result);
    }

    /// Whether the record has everything, so that the run can be reused or paused.
    pub fn is_recorded(&self) -> bool {
        self.record.bytes <= self.limits().record_bytes
    }

    /// Whether to write something of this size in the journal, which only a pause needs.
    pub fn journals(&mut self, bytes: usize) -> bool {
        self.record.bytes =
            self.record
                .bytes
                .saturating_add(if self.may_pause { bytes } else { 0 });
        self.may_pause && self.is_recorded()
    }

    pub fn close_call(&mut self, index: usize) {
        self.set_phase(index, Phase::Ended);
        self.record.calls[index].ended_us = Some(self.micros());
        self.publisher
            .publish(|| EventKind::CallEnded(self.summary(index)));
    }

    pub fn summary(&self, index: usize) -> CallSummary {
        let call = &self.record.calls[index];
        let status = match &call.result {
            Some(Ok(_)) => CallStatus::Done,
            Some(Err(error)) if error.outcome_unknown => CallStatus::Unknown,
            Some(Err(error)) if error.kind == ToolErrorKind::Denied => CallStatus::Denied,
            Some(Err(_)) => CallStatus::Failed,
            None if call.started_us.is_none() => CallStatus::NotStarted,
            None if call.ended_us.is_none() => CallStatus::Running,
            None => CallStatus::Unknown,
        };
        let error = call
            .result
            .as_ref()
            .and_then(|result| result.as_ref().err());
        CallSummary {
            id: call_id(&self.record.id, index),
            tool: call.tool.clone(),
            args: clip::end(&call.args, SUMMARY_CHARS).into_owned(),
            status,
            error: error.map(|error| clip::end(&error.message, SUMMARY_CHARS).into_owned()),
            queued: Duration::from_micros(call.queued_us),
            started: call.started_us.map(Duration::from_micros),
            ended: call.ended_us.map(Duration::from_micros),
        }
    }

    /// Tells the host that the retained context so far will reach no model.
    pub fn give_up_context(&mut self) -> Vec<CallSummary> {
        let retained = std::mem::take(&mut self.record.undelivered.retained);
        self.tell_undelivered(retained.into_keys())
    }

    fn tell_undelivered(&self, calls: impl IntoIterator<Item = usize>) -> Vec<CallSummary> {
        let calls: Vec<_> = calls.into_iter().map(|index| self.summary(index)).collect();
        if let Some(hook) = &self.session.setup.hooks.undelivered {
            calls.iter().for_each(|call| hook(call));
        }
        calls
    }

    /// Hands over all that is new since the last report.
    pub fn report(&mut self) -> Report {
        let ending = self.ending.clone().unwrap_or(Ending::Yielded);
        let checkpoint = (ending == Ending::Paused).then(|| {
            let (wall_us, parent_id) = (
                self.wall.elapsed().as_micros() as u64,
                self.caller.id.as_deref(),
            );
            (self.record.wall_us, self.record.parent_id) = (wall_us, parent_id.map(str::to_owned));
            Checkpoint(self.record.clone())
        });
        let unread = if self.abandoned {
            self.give_up_context()
        } else {
            Vec::new()
        };
        let sequel = Undelivered {
            transcript: self.record.undelivered.transcript.sequel(),
            ..Undelivered::default()
        };
        let mut undelivered = std::mem::replace(&mut self.record.undelivered, sequel);
        let calls: Vec<_> = (0..self.record.calls.len())
            .map(|index| self.summary(index))
            .collect();
        let draft = Draft {
            run: &self.record.id,
            ending: &ending,
            undelivered: &undelivered,
            calls: &calls,
            is_script: self.record.source.is_some(),
            recorded: self.is_recorded(),
            cut_short: self.calls.cut_short,
            unhandled_failure: self.script.has_unhandled_failure(),
            timers_dropped: self.script.usage.timers,
            output_chars: self.pragma.output_chars,
            response_chars: self.limits().response_chars,
        };
        let rendered = draft.render();
        if checkpoint.is_some() {
            undelivered = Undelivered::default();
        } else if rendered.names_ids || self.is_archived {
            self.is_archived = true;
            let results = match ending {
                Ending::Yielded => Err("that run has not ended: wait for it"),
                _ if self.is_recorded() => Ok(()),
                _ => Err("that run's results were over record_bytes"),
            };
            self.session.archive.lock().keep(
                &self.record,
                results,
                undelivered.transcript,
                self.limits().record_bytes,
            );
        }
        let caller = std::mem::take(&mut self.caller);
        Report {
            run_id: self.publisher.id.clone(),
            parent_id: caller.id,
            name: caller.name,
            ending,
            text: rendered.text,
            output: rendered.output,
            media: undelivered.media,
            has_retained: rendered.has_retained,
            undelivered: [unread, self.tell_undelivered(rendered.left_out)].concat(),
            terminates_turn: undelivered.terminates_turn,
            model_override: undelivered.model_override,
            calls,
            cpu_time: self.script.cpu_time(),
            checkpoint,
        }
    }
}
