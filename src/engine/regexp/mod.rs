//! A faster way for `test`, `match`, `split` and `replace`, with a finite automaton in place of
//! QuickJS's backtracking.
//!
//! The language looks up `exec`, the flags and more at each call, and a script can replace any of
//! them. So the faster way is taken only while all of those are as they were at the start.

mod automata;
mod results;
mod translate;

use std::ops::RangeInclusive;

use rquickjs::{Ctx, Error, IntoJs, Object, Result, Symbol, Value};

pub(super) use self::automata::Automata;
use self::translate::Flags;
use super::from_js::with_utf8;
use super::properties::{Key, Keys, Own};
use super::{Engine, ffi};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Test,
    Match,
    Split,
    Replace,
}

impl Method {
    /// In the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Test, Self::Match, Self::Split, Self::Replace];

    /// The lengths of text for which the faster way is tried. Making sure that nothing was replaced
    /// takes time, and so does reading all of a text in which `test` may find a match at once.
    pub fn lengths(self) -> RangeInclusive<i64> {
        match self {
            Self::Test => 40..=64 << 10,
            Self::Match | Self::Split | Self::Replace => 0..=16 << 20,
        }
    }
}

/// A property that the language looks up, and what it was at the start.
struct Lookup<'js> {
    object: Object<'js>,
    key: Key<'js>,
    original: Own<'js>,
}

impl<'js> Lookup<'js> {
    fn new(object: &Object<'js>, key: Key<'js>) -> Result<Self> {
        Ok(Self {
            original: key.find_in(object)?,
            object: object.clone(),
            key,
        })
    }

    fn is_original(&self) -> bool {
        matches!(
            self.key.has_function(&self.object, &self.original),
            Ok(true)
        )
    }
}

/// The getters that read a RegExp's source and flags.
struct Getters<'js> {
    source: Value<'js>,
    global: Value<'js>,
    ignore_case: Value<'js>,
    multiline: Value<'js>,
    dot_all: Value<'js>,
    /// Those of the flags that rule an automaton out.
    others: [Value<'js>; 3],
}

/// `RegExp` as it is before any script has run.
pub(super) struct Originals<'js> {
    prototype: Object<'js>,
    last_index: Key<'js>,
    getters: Getters<'js>,
    /// `test` looks up only this.
    exec: Lookup<'js>,
    other_lookups: Vec<Lookup<'js>>,
    /// QuickJS's methods, in the order of [`Method::ALL`].
    pub methods: Vec<Value<'js>>,
}

impl<'js> Originals<'js> {
    /// Also puts our methods in the place of QuickJS's.
    ///
    /// # Safety
    /// As for [`ffi::connect`].
    pub unsafe fn take(engine: &Engine<'js>) -> Result<Self> {
        let ctx = &engine.ctx;
        let constructor: Object = ctx.globals().get("RegExp")?;
        let prototype: Object = constructor.get("prototype")?;
        let symbol =
            |symbol: fn(Ctx<'js>) -> Symbol<'js>| Key::of_value(symbol(ctx.clone()).as_value());
        let named = |name| Lookup::new(&prototype, Key::new(ctx, name)?);
        let original = |key: &Key<'js>| match key.find_in(&prototype)? {
            Own::Data(value) | Own::Getter(value) => Ok(value),
            Own::Missing => Err(Error::Unknown),
        };
        let getter = |name| original(&Key::new(ctx, name)?);

        let mut methods = Vec::new();
        for method in Method::ALL {
            let (key, name, parameters) = match method {
                Method::Test => (Key::new(ctx, "test")?, c"test", 1),
                Method::Match => (symbol(Symbol::r#match)?, c"[Symbol.match]", 1),
                Method::Split => (symbol(Symbol::split)?, c"[Symbol.split]", 2),
                Method::Replace => (symbol(Symbol::replace)?, c"[Symbol.replace]", 2),
            };
            methods.push(original(&key)?);
            // SAFETY: the caller's promise.
            let ours = unsafe { ffi::regexp_method(engine, method, name, parameters) }?;
            key.redefine(&prototype, &ours)?;
        }

        let names = [
            "constructor",
            "flags",
            "dotAll",
            "global",
            "hasIndices",
            "ignoreCase",
            "multiline",
            "sticky",
            "unicode",
            "unicodeSets",
        ];
        let by_symbol = [
            Lookup::new(&prototype, symbol(Symbol::r#match)?),
            Lookup::new(&constructor, symbol(Symbol::species)?),
        ];
        Ok(Self {
            last_index: Key::new(ctx, "lastIndex")?,
            getters: Getters {
                source: getter("source")?,
                global: getter("global")?,
                ignore_case: getter("ignoreCase")?,
                multiline: getter("multiline")?,
                dot_all: getter("dotAll")?,
                others: [
                    getter("sticky")?,
                    getter("unicode")?,
                    getter("unicodeSets")?,
                ],
            },
            exec: named("exec")?,
            other_lookups: names
                .into_iter()
                .map(named)
                .chain(by_symbol)
                .collect::<Result<_>>()?,
            methods,
            prototype,
        })
    }

    /// Whether QuickJS's `method` would run none of the script's code for `regexp`. An ordinary one has no
    /// property of its own but `lastIndex`.
    fn is_ordinary(&self, regexp: &Object<'js>, method: Method) -> Result<bool> {
        Ok(regexp.get_prototype().as_ref() == Some(&self.prototype)
            && Key::list(regexp, Keys::All)?.len() == 1
            && matches!(self.last_index.find_in(regexp)?, Own::Data(index) if index.is_int())
            && self.exec.is_original()
            && (method == Method::Test || self.other_lookups.iter().all(Lookup::is_original)))
    }
}

/// `regexp[method](text, second)`. `None` leaves the call to QuickJS, with nothing changed.
pub(super) fn call<'js>(
    engine: &Engine<'js>,
    method: Method,
    regexp: &Object<'js>,
    text: &Value<'js>,
    second: &Value<'js>,
) -> Result<Option<Value<'js>>> {
    let (ctx, originals) = (&engine.ctx, engine.regexp.get().ok_or(Error::Unknown)?);
    let getters = &originals.getters;
    let has = |flag| ffi::get_flag(flag, regexp);
    let is_global = has(&getters.global)?;
    let is_usual = match method {
        Method::Test => !is_global,
        Method::Match => is_global,
        Method::Split => second.is_undefined(),
        Method::Replace => second.is_string(),
    };
    let [sticky, unicode, unicode_sets] = &getters.others;
    if !is_usual || has(sticky)? || has(unicode)? || has(unicode_sets)? {
        return Ok(None);
    }
    let flags = Flags {
        ignore_case: has(&getters.ignore_case)?,
        multiline: has(&getters.multiline)?,
        dot_all: has(&getters.dot_all)?,
    };
    let result = with_utf8(&ffi::get_with(&getters.source, regexp)?, |source| {
        with_utf8(text, |text| {
            let mut run = engine.run.borrow_mut();
            let max_bytes = run.value_bytes;
            let Some(automaton) = run.automata.for_search(source, flags, text) else {
                return Ok(None);
            };
            if !originals.is_ordinary(regexp, method)? {
                return Ok(None);
            }
            let regex = &automaton.regex;
            match method {
                Method::Test => regex.is_match(text).into_js(ctx).map(Some),
                Method::Match => results::all_matches(ctx, regex, text).map(Some),
                Method::Split if regex.captures_len() > 1 => Ok(None),
                Method::Split => results::split(ctx, regex, text).map(Some),
                Method::Replace => with_utf8(second, |template| {
                    let count = if is_global { usize::MAX } else { 1 };
                    let replaced = results::replace(regex, text, template, count, max_bytes);
                    replaced.map(|text| text.into_js(ctx)).transpose()
                }),
            }
        })
    })?;
    if result.is_some() && is_global && method != Method::Split {
        // This throws if the RegExp is frozen, as the language has it.
        regexp.set(rquickjs::atom::PredefinedAtom::LastIndex, 0)?;
    }
    Ok(result)
}
