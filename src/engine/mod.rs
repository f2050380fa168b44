//! The worker's loop: one script at a time, each in a pristine QuickJS runtime.

mod clock;
mod collector;
mod ffi;
mod from_js;
mod heap;
#[cfg(feature = "locale")]
mod locale;
mod natives;
mod properties;
mod random;
mod regexp;
mod run;
mod source;
mod stringify;
mod thrown;
mod timers;
mod to_js;
mod web;
mod wire;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rquickjs::{Context, Ctx, Error, Function, Object, Result, Runtime};

use self::heap::Heap;
use self::wire::Wire;
use crate::protocol::{self, FromWorker, Outcome, Port, ToWorker};

pub(crate) use self::source::PARSER_STACK_BYTES;
#[cfg(fuzzing)]
pub(crate) use self::source::prepare;

/// What scripts may use of the stack. The rest is for the native functions that they call.
const SCRIPT_STACK_BYTES: usize = 6 << 20;
pub(crate) const STACK_BYTES: usize = 16 << 20;

/// The functions of `js/prelude.js` that the engine calls.
struct Prelude<'js> {
    classify: Function<'js>,
    frames: Function<'js>,
    mcp_result: Function<'js>,
    parse_exactly: Function<'js>,
    tool_error: Function<'js>,
    thrown_prefix: Function<'js>,
    /// That of an MCP result.
    result_prototype: Object<'js>,
    shown_result: Function<'js>,
    stored_result: Function<'js>,
    revive_results: Function<'js>,
}

struct Engine<'js> {
    ctx: Ctx<'js>,
    heap: Rc<Heap>,
    wire: RefCell<Wire>,
    prelude: OnceCell<Prelude<'js>>,
    regexp: OnceCell<regexp::Originals<'js>>,
    /// Everything about the present run. Never borrowed while JavaScript runs.
    run: RefCell<run::ScriptState<'js>>,
    /// Set once the host has been told that the run is over. Nothing has any effect after that.
    halted: Cell<bool>,
    /// The view of the catalogue that was last used, and which of its tools are ordinary.
    known_tools: RefCell<((u64, u64), HashMap<String, bool>)>,
    modules: RefCell<HashMap<&'static str, ffi::Bytecode>>,
}

/// Runs scripts until the host goes away. Needs a stack of [`STACK_BYTES`].
pub(crate) fn serve(port: Box<dyn Port>) {
    let heap = Rc::new(Heap::default());
    let context = Runtime::new_with_alloc(heap::Allocator(heap.clone())).and_then(|runtime| {
        runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
        Context::full(&runtime)
    });
    let Ok(context) = context else {
        return refuse(port, "QuickJS did not start");
    };
    context.with(|ctx| {
        let engine = Engine {
            ctx,
            heap,
            wire: RefCell::new(Wire::new(port)),
            prelude: OnceCell::new(),
            regexp: OnceCell::new(),
            run: RefCell::default(),
            halted: Cell::new(false),
            known_tools: RefCell::default(),
            modules: RefCell::default(),
        };
        let installed = engine.install();
        engine.wire.borrow_mut().greet();
        match installed {
            Ok(()) => engine.serve(),
            Err(_) => drop(engine.halt(Outcome::Broken(format!("{:?}", engine.ctx.catch())))),
        }
    });
}

/// Tells the host, in place of a greeting, why this worker will run nothing.
pub(crate) fn refuse(port: Box<dyn Port>, reason: &str) {
    Wire::new(port).send(&format!("{} {reason}", protocol::fingerprint()));
}

impl<'js> Engine<'js> {
    fn install(&self) -> Result<()> {
        // SAFETY: the engine is not moved, and no JavaScript runs after it is dropped.
        let host = unsafe { ffi::connect(self) }?;
        // SAFETY: as above.
        let _ = self.regexp.set(unsafe { regexp::Originals::take(self) }?);
        let compiled = ffi::compile(&self.ctx, include_str!("../../js/prelude.js"), c"prelude")?;
        let exports: Object = ffi::evaluate(&compiled)?.get::<Function>()?.call((host,))?;
        let _ = self.prelude.set(Prelude {
            classify: exports.get("classify")?,
            frames: exports.get("frames")?,
            mcp_result: exports.get("mcpResult")?,
            parse_exactly: exports.get("parseExactly")?,
            tool_error: exports.get("toolError")?,
            thrown_prefix: exports.get("thrownPrefix")?,
            result_prototype: exports.get("resultPrototype")?,
            shown_result: exports.get("shownResult")?,
            stored_result: exports.get("storedResult")?,
            revive_results: exports.get("reviveResults")?,
        });
        Ok(())
    }

    fn serve(&self) {
        self.heap.take_image();
        loop {
            let Ok(frame) = self.wire.borrow_mut().receive() else {
                return;
            };
            // Anything else was meant for a run that is over.
            let Ok(ToWorker::Start(start)) = protocol::decode(&frame) else {
                continue;
            };
            ffi::limit_heap(self, start.memory_bytes);
            let outcome = self.run(start);
            self.send(&FromWorker::Done(outcome, self.usage()));
            drop(self.run.take());
            self.halted.set(false);
            // SAFETY: no script is running, and every handle made since the image was either a
            // local of `run` or part of the state just dropped.
            unsafe { self.heap.restore_image() };
        }
    }

    fn prelude(&self) -> Result<&Prelude<'js>> {
        self.prelude.get().ok_or(Error::Unknown)
    }

    fn send(&self, message: &FromWorker) {
        let mut wire = self.wire.borrow_mut();
        if let Some(readings) = self.run.borrow_mut().clock.take_report() {
            wire.send(&readings);
        }
        wire.send(message);
    }

    /// Ends the run from inside the script. An exception alone would not do: promises, iterators
    /// and async generators all swallow one. The host ignores what follows, and kills a worker
    /// that does not get out soon.
    fn halt(&self, outcome: Outcome) -> Error {
        self.announce(outcome);
        ffi::throw_uncatchable(&self.ctx)
    }

    fn announce(&self, outcome: Outcome) {
        if !self.halted.replace(true) {
            self.send(&FromWorker::Halt(outcome, self.usage()));
            ffi::forbid_calls(&self.ctx);
        }
    }

    fn is_over(&self) -> bool {
        if self.heap.is_exceeded() {
            self.announce(Outcome::OutOfMemory);
        } else if self.wire.borrow().is_stopped() {
            self.announce(Outcome::Stopped);
        }
        self.halted.get()
    }

    fn check(&self) -> Result<()> {
        if self.is_over() {
            Err(ffi::throw_uncatchable(&self.ctx))
        } else {
            Ok(())
        }
    }
}
