//! The functions that `js/` gets as `host`.

use rquickjs::{Ctx, Exception, FromJs, Function, IntoJs, Result, Value};

use super::from_js::Purpose;
use super::run::UnsettledCall;
use super::to_js::{self, Integers};
use super::{Engine, ffi, from_js, stringify, web};
use crate::limits::{LIVE_TIMERS, PRINT_BYTES};
use crate::protocol::{self, FromWorker, Outcome, Query, ToWorker};

/// The longest tool name, store key or id that a script may send.
const NAME_BYTES: usize = 1024;

/// The member that marks an MCP result in the store, as `js/results.js` writes it.
const STORED_RESULT: &str = "\"$toolscript$result\"";

pub(super) struct Args<'a, 'js> {
    pub ctx: &'a Ctx<'js>,
    pub values: Vec<Value<'js>>,
}

impl<'js> Args<'_, 'js> {
    pub fn value(&self, index: usize) -> Value<'js> {
        self.values
            .get(index)
            .cloned()
            .unwrap_or_else(|| Value::new_undefined(self.ctx.clone()))
    }

    pub fn get<T: FromJs<'js>>(&self, index: usize) -> Result<T> {
        self.value(index).get()
    }

    pub fn string(&self, index: usize) -> Result<String> {
        from_js::string(&self.value(index))
    }

    pub fn give(&self, result: impl IntoJs<'js>) -> Result<Value<'js>> {
        result.into_js(self.ctx)
    }

    fn bounded(&self, index: usize, what: &str, max_bytes: usize) -> Result<String> {
        Some(self.string(index)?)
            .filter(|text| text.len() <= max_bytes)
            .ok_or_else(|| {
                Exception::throw_range(
                    self.ctx,
                    &format!("{what} is longer than {max_bytes} bytes"),
                )
            })
    }
}

type Native = for<'js> fn(&Engine<'js>, &Args<'_, 'js>) -> Result<Value<'js>>;

pub(super) const ALL: &[(&str, Native)] = &[
    ("call", call),
    ("checkTool", |engine, args| {
        let name = args.bounded(0, "the name", NAME_BYTES)?;
        args.give(engine.is_ordinary(&name, args.get(1)?)?)
    }),
    ("allTools", |engine, _| engine.ask(Query::AllTools)),
    ("raced", raced),
    ("text", |engine, args| {
        engine.print(&args.values).and_then(|()| args.give(()))
    }),
    ("notify", |engine, args| {
        engine.send(&FromWorker::Notify(&from_js::line(engine, &args.values)?));
        args.give(())
    }),
    ("yield_control", |engine, args| {
        engine.send(&FromWorker::Yield);
        args.give(())
    }),
    ("exit", |engine, _| Err(engine.halt(Outcome::Completed))),
    ("reachedLast", |engine, args| {
        engine.run.borrow_mut().reached_last = true;
        args.give(())
    }),
    ("inputs", |engine, _| {
        let inputs = engine.run.borrow().inputs.clone();
        engine.parse_exactly(&inputs)
    }),
    ("store", store),
    ("load", |engine, args| {
        engine.ask(Query::Load(&args.bounded(0, "the key", NAME_BYTES)?))
    }),
    ("recall", |engine, args| {
        engine.ask(Query::Recall(&args.bounded(0, "the id", NAME_BYTES)?))
    }),
    ("media", |engine, args| {
        let mime_type = &args.bounded(0, "the MIME type", NAME_BYTES)?;
        let base64 = &args.bounded(1, "the data, which must fit media_bytes,", PRINT_BYTES)?;
        let done = engine.ask(Query::Media { mime_type, base64 })?;
        engine.run.borrow_mut().printed = true;
        Ok(done)
    }),
    ("setTimer", set_timer),
    ("clearTimer", |engine, args| {
        let id = args.get::<f64>(0)? as u64;
        let cleared = engine.run.borrow_mut().timers.clear(id);
        if let Some(cleared) = cleared {
            engine.send(&cleared);
        }
        args.give(())
    }),
    ("now", |engine, args| {
        let (ms, news) = engine.run.borrow_mut().clock.read();
        if let Some(news) = news {
            engine.send(&news);
        }
        args.give(ms as f64)
    }),
    ("random", |engine, args| {
        let number = engine.run.borrow_mut().random.draw();
        args.give(number)
    }),
    ("parse", |engine, args| {
        let integers = if args.get(1)? {
            Integers::Exact
        } else {
            Integers::Rounded
        };
        let parse = |text: &str| Ok(to_js::parse(&engine.ctx, text, integers));
        args.give(from_js::with_utf8(
            &args.get::<rquickjs::String>(0)?.into_value(),
            parse,
        )?)
    }),
    ("stringify", |engine, args| {
        let indent = args.get::<Option<f64>>(1)?.unwrap_or_default() as usize;
        let max_bytes = engine.run.borrow().value_bytes;
        args.give(stringify::plain(&args.value(0), indent, max_bytes))
    }),
    ("stack", |engine, args| {
        let frames = args.string(0)?;
        let stack = engine.run.borrow().script.stack(&frames);
        args.give(stack)
    }),
    ("module", module),
    ("hasModule", |_, args| {
        let wanted = args.string(0)?;
        args.give(MODULES.iter().any(|(name, _)| *name == wanted))
    }),
    ("digest", web::digest),
    ("timeZone", |engine, _| engine.ask(Query::TimeZone)),
    ("localTime", |engine, args| {
        engine.send(&FromWorker::LocalTime(&args.string(0)?));
        args.give(())
    }),
    ("encodeUtf8", web::encode_utf8),
    ("decodeUtf8", web::decode_utf8),
    #[cfg(feature = "url")]
    ("url", web::url),
    #[cfg(feature = "url")]
    ("parseQuery", web::parse_query),
    #[cfg(feature = "url")]
    ("encodeQuery", web::encode_query),
    #[cfg(feature = "locale")]
    ("collate", super::locale::collate),
    #[cfg(feature = "locale")]
    ("withDefaultOrder", super::locale::with_default_order),
    #[cfg(feature = "locale")]
    ("formatDecimal", super::locale::format_decimal),
    #[cfg(feature = "locale")]
    ("zoneAt", super::locale::zone_at),
];

/// The parts of `js/` that are loaded on first use.
const MODULES: &[(&str, &str)] = &[
    ("buffer", include_str!("../../js/buffer.js")),
    ("results", include_str!("../../js/results.js")),
    ("clone", include_str!("../../js/clone.js")),
    ("console", include_str!("../../js/console.js")),
    ("crypto", include_str!("../../js/crypto.js")),
    ("encoding", include_str!("../../js/encoding.js")),
    ("media", include_str!("../../js/media.js")),
    #[cfg(feature = "url")]
    ("url", include_str!("../../js/url.js")),
    #[cfg(feature = "locale")]
    ("locale", include_str!("../../js/locale.js")),
    #[cfg(feature = "locale")]
    ("locale-numbers", include_str!("../../js/locale-numbers.js")),
    #[cfg(feature = "locale")]
    ("locale-dates", include_str!("../../js/locale-dates.js")),
];

impl<'js> Engine<'js> {
    /// Waits for the host's answer, and throws its refusal.
    fn ask(&self, query: Query) -> Result<Value<'js>> {
        self.check()?;
        let is_load = matches!(query, Query::Load(_));
        self.send(&FromWorker::Query(query));
        let frame = self.wire.borrow_mut().receive_answer();
        match protocol::decode(&frame.map_err(|outcome| self.halt(outcome))?) {
            Ok(ToWorker::Answer(Ok(Some(payload)))) => {
                let value = self.value_of(payload, "the tool")?;
                if is_load && payload.text.contains(STORED_RESULT) {
                    return self.prelude()?.revive_results.call((value,));
                }
                Ok(value)
            }
            Ok(ToWorker::Answer(Err(message))) => Err(Exception::throw_message(&self.ctx, message)),
            _ => Ok(Value::new_undefined(self.ctx.clone())),
        }
    }

    /// Where there is no such tool, a probe gives `None` and anything else throws.
    fn is_ordinary(&self, name: &str, is_probe: bool) -> Result<Option<bool>> {
        if let Some(&known) = self.known_tools.borrow().1.get(name) {
            return Ok(Some(known));
        }
        let ordinary: Option<bool> = self.ask(Query::Tool { name, is_probe })?.get()?;
        let known = ordinary.map(|ordinary| (name.to_owned(), ordinary));
        self.known_tools.borrow_mut().1.extend(known);
        Ok(ordinary)
    }

    fn json(
        &self,
        value: &Value<'js>,
        purpose: Purpose,
    ) -> Result<std::result::Result<Option<String>, from_js::Refusal>> {
        let max_bytes = self.run.borrow().value_bytes;
        from_js::json(self, value, purpose, max_bytes)
    }
}

fn call<'js>(engine: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let (tool, ordinary) = (args.string(0)?, args.get(1)?);
    let json = engine.json(&args.value(2), Purpose::Arguments)?;
    let json = match &json {
        Ok(json) => Ok(json.as_deref().unwrap_or("{}")),
        Err((kind, message)) => Err((*kind, message.as_str())),
    };
    let (promise, resolve, reject) = engine.ctx.promise()?;
    engine.check()?;
    engine.send(&FromWorker::Call {
        tool: &tool,
        args: json,
    });
    let index = engine.run.borrow().calls_made;
    engine.run.borrow_mut().calls_made += 1;
    // Capturing the stack is the dearest step, so it overlaps the host's work.
    let (site, promise) = (ffi::new_error(&engine.ctx)?, promise.into_value());
    let pending = UnsettledCall {
        tool,
        promise: promise.clone(),
        resolve,
        reject,
        site,
        ordinary,
        race: None,
    };
    engine.run.borrow_mut().calls.insert(index, pending);
    Ok(promise)
}

/// Notes which calls were passed to a `Promise.race` or `any`.
fn raced<'js>(engine: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let entrants: Vec<Value> = args.get(1)?;
    engine
        .run
        .borrow_mut()
        .note_race(args.value(0).into_promise(), &entrants);
    args.give(())
}

fn store<'js>(engine: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let key = &args.bounded(0, "the key", NAME_BYTES)?;
    match engine.json(&args.value(1), Purpose::Store)? {
        Ok(json) => engine.ask(Query::Store {
            key,
            json: json.as_deref(),
        }),
        Err((_, message)) => Err(Exception::throw_type(
            args.ctx,
            &format!("store: {message}"),
        )),
    }
}

fn set_timer<'js>(engine: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let (callback, ms, repeats): (Function, f64, bool) = (args.get(0)?, args.get(1)?, args.get(2)?);
    if engine.run.borrow().timers.count() >= LIVE_TIMERS {
        return Err(Exception::throw_range(
            args.ctx,
            &format!("over {LIVE_TIMERS} timers are waiting"),
        ));
    }
    let (id, armed) = engine
        .run
        .borrow_mut()
        .timers
        .set(callback, ms as u32, repeats);
    engine.send(&armed);
    args.give(id as f64)
}

/// The function that a file of `js/` consists of, or `undefined` if its feature is off.
fn module<'js>(engine: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let wanted = args.string(0)?;
    let Some(&(name, code)) = MODULES.iter().find(|(name, _)| *name == wanted) else {
        return args.give(());
    };
    let saved = engine
        .modules
        .borrow()
        .get(name)
        .map(|saved| saved.load(args.ctx));
    let compiled = saved.unwrap_or_else(|| {
        let compiled = ffi::compile(args.ctx, code, c"prelude")?;
        let bytecode = ffi::Bytecode::save(&compiled)?;
        engine.check()?;
        engine.modules.borrow_mut().insert(name, bytecode);
        Ok(compiled)
    })?;
    ffi::evaluate(&compiled)
}
