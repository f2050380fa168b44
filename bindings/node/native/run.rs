//! A run that JavaScript steps. Its calls stay here, by id, since an object that crosses is freed
//! only when the garbage collector comes to it.

use std::collections::HashMap;

use napi::Result;
use napi_derive::napi;
use toolscript::binding::{self, JsonCall, Next, to_json};
use toolscript::{Checkpoint, Output};

use crate::invalid;
use crate::waiting::WakeSocket;

#[napi]
pub struct Run {
    /// Until it is closed.
    run: Option<Box<binding::JsonRun>>,
    calls: HashMap<String, JsonCall>,
}

impl Run {
    pub(crate) fn new(run: binding::Result<binding::JsonRun>) -> Result<Self> {
        Ok(Self {
            run: Some(Box::new(run.map_err(invalid)?)),
            calls: HashMap::new(),
        })
    }

    pub(crate) fn call(&self, id: &str) -> Option<&JsonCall> {
        self.calls.get(id)
    }

    fn live(&mut self) -> Result<&mut binding::JsonRun> {
        let run = self.run.as_deref_mut();
        run.ok_or_else(|| invalid("the run is closed".into()))
    }

    /// The step for a call, which is kept until it is answered.
    fn give_out(&mut self, kind: &str, given: JsonCall) -> binding::Result<String> {
        let JsonCall { call, args, .. } = &given;
        let (id, tool) = (call.id(), call.tool());
        let traits = tool.traits();
        let members = (
            &id,
            tool.name(),
            args,
            call.run_id(),
            call.parent_id(),
            traits.needs_approval,
            traits.read_only,
        );
        let step = to_json(&(kind, members, given.hook));
        self.calls.insert(id, given);
        step
    }
}

#[napi]
impl Run {
    #[napi]
    pub fn connect(&mut self, socket: &WakeSocket, token: u32) -> Result<()> {
        self.live()?.notifier.connect(&socket.socket, token);
        Ok(())
    }

    /// The next step as JSON, or null if it has to be waited for.
    #[napi]
    pub fn poll(&mut self) -> Result<Option<String>> {
        let step = self.live()?.poll().map(|next| match next {
            Next::Call(call) => self.give_out("call", call),
            Next::Question(call) => self.give_out("question", call),
            Next::Unasked(id) => to_json(&("unasked", id)),
            Next::Cancel(id) => to_json(&("cancel", id)),
            Next::Timer => to_json(&["timer"]),
            Next::Idle => to_json(&["idle"]),
            Next::Done(report) => to_json(&(
                "done",
                to_json(&report)?,
                report.checkpoint().map(Checkpoint::to_json),
            )),
        });
        step.transpose().map_err(invalid)
    }

    #[napi]
    pub fn answer(
        &mut self,
        id: String,
        value: String,
        is_text: bool,
        options: Option<String>,
    ) -> Result<()> {
        let mut output = if is_text {
            Output::new(value)
        } else {
            Output::json(value)
        };
        if let Some(options) = options {
            output = binding::with_options(output, &options).map_err(invalid)?;
        }
        self.calls.remove(&id);
        self.live()?.answer(&id, output).map_err(invalid)
    }

    #[napi]
    pub fn fail(&mut self, id: String, error: String) -> Result<()> {
        self.calls.remove(&id);
        self.live()?.fail(&id, &error).map_err(invalid)
    }

    #[napi]
    pub fn reply(&mut self, id: String, approval: String) -> Result<()> {
        if let Some(question) = self.calls.get(&id) {
            question.reply(&approval).map_err(invalid)?;
            self.calls.remove(&id);
        }
        Ok(())
    }

    #[napi]
    pub fn decide(&mut self, id: String, approval: String) -> Result<()> {
        self.live()?.decide(&id, &approval).map_err(invalid)
    }

    #[napi]
    pub fn progress(&self, id: String, message: String) {
        if let Some(given) = self.call(&id) {
            given.call.progress(&message);
        }
    }

    #[napi]
    pub fn cancel(&mut self) -> Result<()> {
        self.live().map(binding::JsonRun::cancel)
    }

    #[napi]
    pub fn outstanding(&mut self) -> Result<Vec<String>> {
        let calls = self.live()?.awaited().calls.into_iter();
        calls
            .map(|call| self.give_out("call", call).map_err(invalid))
            .collect()
    }

    #[napi]
    pub fn take_entries(&mut self) -> Result<String> {
        self.live()?.take_entries().map_err(invalid)
    }

    #[napi]
    pub fn close(&mut self) {
        self.run = None;
        self.calls = HashMap::new();
    }
}
