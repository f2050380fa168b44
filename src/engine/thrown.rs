//! What a script threw, in words.

use rquickjs::Value;

use super::{Engine, from_js};
use crate::clip;
use crate::protocol::Thrown;

const MESSAGE_CHARS: usize = 16_000;

impl<'js> Engine<'js> {
    pub(super) fn describe(&self, error: Value<'js>, source: &str) -> Thrown {
        let printed = from_js::line(self, std::slice::from_ref(&error));
        let printed = printed.unwrap_or_else(|_| "a value that cannot be printed".into());
        let ask =
            |function: &rquickjs::Function<'js>| from_js::string(&function.call((error.clone(),))?);
        let frames = self
            .prelude()
            .and_then(|prelude| ask(&prelude.frames))
            .unwrap_or_default();
        let prefix = self
            .prelude()
            .and_then(|prelude| ask(&prelude.thrown_prefix))
            .unwrap_or_default();
        let mut message = format!(
            "{}{}",
            clip::head(&prefix, 100),
            clip::middle(&printed, MESSAGE_CHARS)
        );

        // A getter may run while callees are judged, so the state must not be borrowed.
        let script = std::mem::take(&mut self.run.borrow_mut().script);
        let offset = script.frames(&frames).next().map(|(_, offset)| offset);
        if let Some(what @ ("not a function" | "not a constructor")) =
            message.strip_prefix("TypeError: ")
        {
            let frame = frames.lines().next().unwrap_or_default().trim();
            // From a built-in, the message is about one of its arguments.
            let subject = match frame.strip_suffix(" (native)") {
                Some(built_in) => built_in
                    .strip_prefix("at ")
                    .map(|name| format!("the argument of {name}")),
                None => offset.and_then(|offset| {
                    script.callees(source, offset, |path| self.is_global_function(path))
                }),
            };
            if let Some(subject) = subject {
                message = format!("TypeError: {subject} is {what}");
            }
        }
        let mut run = self.run.borrow_mut();
        run.script = script;
        Thrown {
            message,
            offset,
            call_unawaited: run.has_fresh_call(),
        }
    }

    fn is_global_function(&self, path: &str) -> bool {
        let member =
            |object: Value<'js>, key: &str| object.as_object()?.get(key.trim_end_matches('?')).ok();
        let found = path
            .split('.')
            .try_fold(self.ctx.globals().into_value(), member);
        found.is_some_and(|value| value.is_function())
    }
}
