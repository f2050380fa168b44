//! The parts of QuickJS's C interface that the engine uses directly.
//!
//! rquickjs keeps closures and failed jobs on the Rust heap, which the heap image does not cover.
//! The callbacks here own nothing: each gets a pointer to the engine.

use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rquickjs::{Ctx, Error, Object, Result, Value, qjs};

use super::natives::{self, Args};
use super::{Engine, regexp};
use crate::protocol::Outcome;

pub(super) fn context(ctx: &Ctx) -> *mut qjs::JSContext {
    ctx.as_raw().as_ptr()
}

fn runtime(ctx: &Ctx) -> *mut qjs::JSRuntime {
    // SAFETY: a `Ctx` keeps its context alive.
    unsafe { qjs::JS_GetRuntime(context(ctx)) }
}

/// # Safety
/// `value` must be a reference that the caller owns, in the runtime of `ctx`.
pub(super) unsafe fn owned<'js>(ctx: &Ctx<'js>, value: qjs::JSValue) -> Result<Value<'js>> {
    // SAFETY: the caller's promise.
    let value = unsafe { Value::from_raw(ctx.clone(), value) };
    if value.is_exception() {
        Err(Error::Exception)
    } else {
        Ok(value)
    }
}

/// # Safety
/// `value` must be alive in the runtime of `ctx`.
unsafe fn borrowed<'js>(ctx: &Ctx<'js>, value: qjs::JSValue) -> Value<'js> {
    // SAFETY: the caller's promise, and the new reference is ours.
    unsafe { Value::from_raw(ctx.clone(), qjs::JS_DupValue(context(ctx), value)) }
}

/// A new reference to `value`, for QuickJS to own.
pub(super) fn share(value: &Value) -> qjs::JSValue {
    // SAFETY: the handle keeps the value alive.
    unsafe { qjs::JS_DupValue(context(value.ctx()), value.as_raw()) }
}

/// Connects QuickJS to `engine`, and returns an object with all the native functions.
///
/// # Safety
/// `engine` must stay where it is for as long as JavaScript runs in its context.
pub(super) unsafe fn connect<'js>(engine: &Engine<'js>) -> Result<Object<'js>> {
    let (ctx, opaque) = (&engine.ctx, std::ptr::from_ref(engine).cast_mut().cast());
    // SAFETY: the callbacks read `opaque` as the engine, which the caller keeps in place.
    unsafe {
        qjs::JS_SetInterruptHandler(runtime(ctx), Some(on_interrupt), opaque);
        qjs::JS_SetHostPromiseRejectionTracker(runtime(ctx), Some(on_rejection), opaque);
    }
    let host = Object::new(ctx.clone())?;
    for (index, (name, _)) in (0..).zip(natives::ALL) {
        // SAFETY: as above.
        let function = unsafe { closure(engine, Some(on_call), &CString::new(*name)?, 0, index) }?;
        host.set(*name, function)?;
    }
    Ok(host)
}

/// A function whose `callback` gets `index` and a pointer to `engine`.
///
/// # Safety
/// As for [`connect`].
unsafe fn closure<'js>(
    engine: &Engine<'js>,
    callback: qjs::JSCClosure,
    name: &CStr,
    parameters: c_int,
    index: c_int,
) -> Result<Value<'js>> {
    let (ctx, opaque) = (&engine.ctx, std::ptr::from_ref(engine).cast_mut().cast());
    // SAFETY: the caller keeps the engine in place. The name is copied.
    unsafe {
        let raw = qjs::JS_NewCClosure(
            context(ctx),
            callback,
            name.as_ptr(),
            None,
            parameters,
            index,
            opaque,
        );
        owned(ctx, raw)
    }
}

unsafe extern "C" fn on_call(
    _: *mut qjs::JSContext,
    _this: qjs::JSValue,
    count: c_int,
    values: *mut qjs::JSValue,
    index: c_int,
    opaque: *mut c_void,
) -> qjs::JSValue {
    // SAFETY: `connect` registered the engine.
    let engine = unsafe { &*opaque.cast::<Engine>() };
    // SAFETY: QuickJS passes `count` live values.
    let args = (0..count as usize).map(|n| unsafe { borrowed(&engine.ctx, *values.add(n)) });
    let args = Args {
        ctx: &engine.ctx,
        values: args.collect(),
    };
    let result = guarded(engine, || natives::ALL[index as usize].1(engine, &args));
    result.map_or(qjs::JS_EXCEPTION, |value| share(&value))
}

/// Does the work of a callback. `None` if an exception has been thrown.
fn guarded<T>(engine: &Engine, work: impl FnOnce() -> Result<T>) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(|| {
        engine.check()?;
        work()
    }));
    match result.unwrap_or_else(|_| Err(engine.halt(Outcome::Broken("it panicked".into())))) {
        Ok(value) => return Some(value),
        Err(Error::Exception) => {}
        Err(other) => drop(rquickjs::Exception::throw_type(
            &engine.ctx,
            &other.to_string(),
        )),
    }
    None
}

/// A method that tries [`regexp::call`], and otherwise is QuickJS's own.
///
/// # Safety
/// As for [`connect`].
pub(super) unsafe fn regexp_method<'js>(
    engine: &Engine<'js>,
    method: regexp::Method,
    name: &CStr,
    parameters: c_int,
) -> Result<Value<'js>> {
    // SAFETY: the caller's promise.
    unsafe {
        closure(
            engine,
            Some(on_regexp_method),
            name,
            parameters,
            method as c_int,
        )
    }
}

unsafe extern "C" fn on_regexp_method(
    ctx: *mut qjs::JSContext,
    this: qjs::JSValue,
    count: c_int,
    values: *mut qjs::JSValue,
    index: c_int,
    opaque: *mut c_void,
) -> qjs::JSValue {
    // SAFETY: `regexp_method` registered the engine, and QuickJS passes `count` live values.
    unsafe {
        let engine = &*opaque.cast::<Engine>();
        let method = regexp::Method::ALL[index as usize];
        let argument = |n| {
            if n < count {
                *values.add(n as usize)
            } else {
                qjs::JS_UNDEFINED
            }
        };
        let mut length = 0;
        if qjs::JS_IsRegExp(this)
            && qjs::JS_IsString(argument(0))
            && qjs::JS_GetLength(ctx, argument(0), &mut length) == 0
            && method.lengths().contains(&length)
        {
            let [this, text, second] =
                [this, argument(0), argument(1)].map(|value| borrowed(&engine.ctx, value));
            match guarded(engine, || {
                regexp::call(engine, method, &this.get()?, &text, &second)
            }) {
                Some(Some(result)) => return share(&result),
                Some(None) => {}
                None => return qjs::JS_EXCEPTION,
            }
        }
        let general = engine.regexp.get().map_or(qjs::JS_UNDEFINED, |originals| {
            originals.methods[index as usize].as_raw()
        });
        qjs::JS_Call(ctx, general, this, count, values)
    }
}

/// What `getter` gives for `object`.
pub(super) fn get_with<'js>(getter: &Value<'js>, object: &Object<'js>) -> Result<Value<'js>> {
    // SAFETY: the result is a new reference.
    unsafe { owned(getter.ctx(), call_getter(getter, object)) }
}

/// The same for a getter that gives a Boolean. It is called too often to make a handle.
pub(super) fn get_flag(getter: &Value, object: &Object) -> Result<bool> {
    let flag = call_getter(getter, object);
    // SAFETY: a Boolean holds no reference.
    unsafe {
        if qjs::JS_IsException(flag) {
            Err(Error::Exception)
        } else {
            Ok(qjs::JS_VALUE_GET_BOOL(flag))
        }
    }
}

fn call_getter(getter: &Value, object: &Object) -> qjs::JSValue {
    let no_arguments = std::ptr::null_mut();
    // SAFETY: the handles keep the values alive.
    unsafe {
        qjs::JS_Call(
            context(getter.ctx()),
            getter.as_raw(),
            object.as_raw(),
            0,
            no_arguments,
        )
    }
}

unsafe extern "C" fn on_interrupt(_: *mut qjs::JSContext, opaque: *mut c_void) -> c_int {
    // SAFETY: `connect` registered the engine.
    let engine = unsafe { &*opaque.cast::<Engine>() };
    engine.is_over().into()
}

unsafe extern "C" fn on_rejection(
    _: *mut qjs::JSContext,
    promise: qjs::JSValue,
    reason: qjs::JSValue,
    is_handled: bool,
    opaque: *mut c_void,
) {
    // SAFETY: `connect` registered the engine, and QuickJS passes live values.
    unsafe {
        let engine = &*opaque.cast::<Engine>();
        let reason = (!is_handled).then(|| borrowed(&engine.ctx, reason));
        engine.track_rejection(borrowed(&engine.ctx, promise), reason);
    }
}

/// Holds the script that is about to run to `bytes` of heap.
pub(super) fn limit_heap(engine: &Engine, bytes: usize) {
    engine.heap.set_limit(bytes);
    // SAFETY: the runtime outlives the run, at whose end the heap stops the collector.
    unsafe { engine.heap.collector.start(runtime(&engine.ctx), bytes) }
}

/// A method that is `general`, except that a string and one string argument go straight to `compare`.
/// Sorting calls it so often that a JavaScript frame or a handle would be most of the cost.
#[cfg(feature = "locale")]
pub(super) fn comparing_method<'js, C: CompareText>(general: &Value<'js>) -> Result<Value<'js>> {
    unsafe extern "C" fn on_compare<C: CompareText>(
        ctx: *mut qjs::JSContext,
        this: qjs::JSValue,
        count: c_int,
        values: *mut qjs::JSValue,
        _: c_int,
        general: *mut qjs::JSValue,
    ) -> qjs::JSValue {
        // SAFETY: QuickJS passes `count` live values, and the one datum that it was given. Each text
        // is read for its length, before it is freed.
        unsafe {
            if count == 1 && qjs::JS_IsString(this) && qjs::JS_IsString(*values) {
                let texts = [this, *values].map(|string| {
                    let mut length = 0;
                    let text = qjs::JS_ToCStringLen2(ctx, &mut length, string, false);
                    (text, length as usize)
                });
                let [a, b] = texts.map(|(text, length)| {
                    (!text.is_null()).then(|| std::slice::from_raw_parts(text.cast(), length))
                });
                let order = a.zip(b).map(|(a, b)| C::compare(a, b));
                texts
                    .into_iter()
                    .for_each(|(text, _)| qjs::JS_FreeCString(ctx, text));
                match order {
                    Some(Some(order)) => return qjs::JS_MKVAL(qjs::JS_TAG_INT, order as i32),
                    Some(None) => {}
                    None => return qjs::JS_EXCEPTION,
                }
            }
            qjs::JS_Call(ctx, *general, this, count, values)
        }
    }

    let (ctx, mut datum) = (general.ctx(), general.as_raw());
    // SAFETY: QuickJS takes its own reference to the datum, and the result is a new one.
    unsafe {
        let raw =
            qjs::JS_NewCFunctionData(context(ctx), Some(on_compare::<C>), 1, 0, 1, &mut datum);
        owned(ctx, raw)
    }
}

#[cfg(feature = "locale")]
pub(super) trait CompareText {
    /// The texts are WTF-8. `None` leaves them to the general method.
    fn compare(a: &[u8], b: &[u8]) -> Option<std::cmp::Ordering>;
}

/// Makes every further function call fail, so that a script which swallows its ending stops too.
pub(super) fn forbid_calls(ctx: &Ctx) {
    // SAFETY: the runtime is alive.
    unsafe { qjs::JS_SetMaxStackSize(runtime(ctx), 1) }
}

/// Throws an error that no `catch` block sees.
pub(super) fn throw_uncatchable(ctx: &Ctx) -> Error {
    match new_error(ctx) {
        Ok(error) => {
            // SAFETY: the handle keeps the value alive.
            unsafe { qjs::JS_SetUncatchableError(context(ctx), error.as_raw()) };
            ctx.throw(error)
        }
        Err(error) => error,
    }
}

/// An error with the present stack and no message.
pub(super) fn new_error<'js>(ctx: &Ctx<'js>) -> Result<Value<'js>> {
    // SAFETY: the result is a new reference.
    unsafe { owned(ctx, qjs::JS_NewError(context(ctx))) }
}

/// Runs one microtask, if there is one.
pub(super) fn run_job(ctx: &Ctx) -> Result<bool> {
    let mut job_context = std::ptr::null_mut();
    // SAFETY: the runtime is alive, and has only one context for an exception to be left in.
    match unsafe { qjs::JS_ExecutePendingJob(runtime(ctx), &mut job_context) } {
        ..0 => Err(Error::Exception),
        ran => Ok(ran > 0),
    }
}

pub(super) fn compile<'js>(ctx: &Ctx<'js>, code: &str, file: &CStr) -> Result<Value<'js>> {
    let terminated = [code.as_bytes(), &[0]].concat();
    let flags = (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as c_int;
    // SAFETY: the text has a NUL after its length, and the result is a new reference.
    unsafe {
        let text = terminated.as_ptr().cast();
        owned(
            ctx,
            qjs::JS_Eval(context(ctx), text, code.len() as _, file.as_ptr(), flags),
        )
    }
}

/// Runs what [`compile`] or [`Bytecode::load`] gave.
pub(super) fn evaluate<'js>(compiled: &Value<'js>) -> Result<Value<'js>> {
    let ctx = compiled.ctx();
    // SAFETY: QuickJS consumes the shared reference, and the result is a new one.
    unsafe { owned(ctx, qjs::JS_EvalFunction(context(ctx), share(compiled))) }
}

/// Compiled code, kept outside the heap so that it outlives a run.
pub(super) struct Bytecode(Vec<u8>);

impl Bytecode {
    pub fn save(compiled: &Value) -> Result<Self> {
        let (ctx, mut size) = (context(compiled.ctx()), 0);
        let flags = (qjs::JS_WRITE_OBJ_BYTECODE | qjs::JS_WRITE_OBJ_STRIP_SOURCE) as c_int;
        // SAFETY: QuickJS returns null, or `size` bytes that are ours to free.
        unsafe {
            let bytes = qjs::JS_WriteObject(ctx, &mut size, compiled.as_raw(), flags);
            if bytes.is_null() {
                return Err(Error::Exception);
            }
            let saved = std::slice::from_raw_parts(bytes, size as usize).to_vec();
            qjs::js_free(ctx, bytes.cast());
            Ok(Self(saved))
        }
    }

    pub fn load<'js>(&self, ctx: &Ctx<'js>) -> Result<Value<'js>> {
        let flags = qjs::JS_READ_OBJ_BYTECODE as c_int;
        // SAFETY: this QuickJS wrote the bytes, and the result is a new reference.
        unsafe {
            owned(
                ctx,
                qjs::JS_ReadObject(context(ctx), self.0.as_ptr(), self.0.len() as _, flags),
            )
        }
    }
}
