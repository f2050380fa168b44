//! Reading and defining an object's own properties without running a script's getters or setters.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use rquickjs::{Ctx, Error, Object, Result, Value, qjs};

use super::ffi::{context, owned, share};

/// Whether `value` is of the ordinary class of objects, whatever its prototype.
pub(super) fn is_ordinary_object(value: &Value) -> bool {
    const JS_CLASS_OBJECT: qjs::JSClassID = 1;
    // SAFETY: the handle keeps the value alive.
    unsafe { qjs::JS_GetClassID(value.as_raw()) == JS_CLASS_OBJECT }
}

/// What an object itself has under a key.
pub(super) enum Own<'js> {
    Missing,
    Data(Value<'js>),
    Getter(Value<'js>),
}

pub(super) enum Keys {
    /// Those that `Object.keys` gives.
    Enumerable,
    /// Those that `Reflect.ownKeys` gives.
    All,
}

/// A property name.
pub(super) struct Key<'js> {
    ctx: Ctx<'js>,
    atom: qjs::JSAtom,
}

impl<'js> Key<'js> {
    pub fn new(ctx: &Ctx<'js>, name: &str) -> Result<Self> {
        // `JS_NewAtomLen` looks UTF-8 bytes up as Latin-1, so only ASCII may take that way.
        if !name.is_ascii() {
            return Self::of_value(rquickjs::String::from_str(ctx.clone(), name)?.as_value());
        }
        // SAFETY: the name is read for its length, and copied.
        Self::checked(ctx, unsafe {
            qjs::JS_NewAtomLen(context(ctx), name.as_ptr().cast(), name.len() as _)
        })
    }

    /// `name` is a string or a symbol.
    pub fn of_value(name: &Value<'js>) -> Result<Self> {
        // SAFETY: the handle keeps the value alive.
        Self::checked(name.ctx(), unsafe {
            qjs::JS_ValueToAtom(context(name.ctx()), name.as_raw())
        })
    }

    pub fn index(ctx: &Ctx<'js>, index: u32) -> Result<Self> {
        // SAFETY: the result is a new reference.
        Self::checked(ctx, unsafe { qjs::JS_NewAtomUInt32(context(ctx), index) })
    }

    /// `object` must not be a Proxy.
    pub fn list(object: &Object<'js>, which: Keys) -> Result<Vec<Self>> {
        let ctx = object.ctx();
        let flags = match which {
            Keys::Enumerable => qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_ENUM_ONLY,
            Keys::All => qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_SYMBOL_MASK,
        } as c_int;
        let (mut table, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: on success the table and its `count` atoms are ours, and each key takes over one.
        unsafe {
            if qjs::JS_GetOwnPropertyNames(
                context(ctx),
                &mut table,
                &mut count,
                object.as_raw(),
                flags,
            ) < 0
            {
                return Err(Error::Exception);
            }
            let key = |index| Self {
                ctx: ctx.clone(),
                atom: (*table.add(index)).atom,
            };
            let keys = (0..count as usize).map(key).collect();
            qjs::js_free(context(ctx), table.cast());
            Ok(keys)
        }
    }

    pub fn name(&self) -> Result<Value<'js>> {
        // SAFETY: the result is a new reference.
        unsafe {
            owned(
                &self.ctx,
                qjs::JS_AtomToString(context(&self.ctx), self.atom),
            )
        }
    }

    /// `object` must not be a Proxy.
    pub fn find_in(&self, object: &Object<'js>) -> Result<Own<'js>> {
        let Some((definition, is_getter)) = self.definition(object)? else {
            return Ok(Own::Missing);
        };
        // SAFETY: the reference is ours.
        let definition = unsafe { owned(&self.ctx, definition) };
        definition.map(if is_getter { Own::Getter } else { Own::Data })
    }

    /// Whether `function` is the value or the getter that `object` has here. It is asked too often
    /// to make a handle.
    pub fn has_function(&self, object: &Object<'js>, function: &Own<'js>) -> Result<bool> {
        let Some((definition, is_getter)) = self.definition(object)? else {
            return Ok(false);
        };
        // SAFETY: the reference is ours, and only the addresses of objects are compared.
        unsafe {
            let is = |function: &Value| {
                qjs::JS_IsObject(definition)
                    && qjs::JS_VALUE_GET_PTR(definition) == qjs::JS_VALUE_GET_PTR(function.as_raw())
            };
            let is_same = match function {
                Own::Data(function) => !is_getter && is(function),
                Own::Getter(function) => is_getter && is(function),
                Own::Missing => false,
            };
            qjs::JS_FreeValue(context(&self.ctx), definition);
            Ok(is_same)
        }
    }

    /// A new reference to the property's value or getter, and whether it is a getter.
    fn definition(&self, object: &Object<'js>) -> Result<Option<(qjs::JSValue, bool)>> {
        let (ctx, mut found) = (context(&self.ctx), MaybeUninit::uninit());
        // SAFETY: if there is a property, the descriptor is filled with new references.
        unsafe {
            match qjs::JS_GetOwnProperty(ctx, found.as_mut_ptr(), object.as_raw(), self.atom) {
                ..0 => Err(Error::Exception),
                0 => Ok(None),
                _ => {
                    let found = found.assume_init();
                    if found.flags as u32 & qjs::JS_PROP_GETSET == 0 {
                        return Ok(Some((found.value, false)));
                    }
                    qjs::JS_FreeValue(ctx, found.setter);
                    Ok(Some((found.getter, true)))
                }
            }
        }
    }

    fn checked(ctx: &Ctx<'js>, atom: qjs::JSAtom) -> Result<Self> {
        if atom == qjs::JS_ATOM_NULL {
            Err(Error::Exception)
        } else {
            Ok(Self {
                ctx: ctx.clone(),
                atom,
            })
        }
    }

    /// Adds a data property. No setter runs, not even that of `__proto__`.
    pub fn define(&self, object: &Object<'js>, value: &Value<'js>) -> Result<()> {
        self.define_as(object, value, qjs::JS_PROP_C_W_E as c_int)
    }

    /// Replaces a built-in method.
    pub fn redefine(&self, object: &Object<'js>, method: &Value<'js>) -> Result<()> {
        self.define_as(
            object,
            method,
            (qjs::JS_PROP_CONFIGURABLE | qjs::JS_PROP_WRITABLE) as c_int,
        )
    }

    fn define_as(&self, object: &Object<'js>, value: &Value<'js>, flags: c_int) -> Result<()> {
        // SAFETY: QuickJS consumes the shared reference, and borrows the rest.
        let status = unsafe {
            qjs::JS_DefinePropertyValue(
                context(&self.ctx),
                object.as_raw(),
                self.atom,
                share(value),
                flags,
            )
        };
        if status < 0 {
            Err(Error::Exception)
        } else {
            Ok(())
        }
    }
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        // SAFETY: this is our own reference to the atom.
        unsafe { qjs::JS_FreeAtom(context(&self.ctx), self.atom) }
    }
}

/// Sets an element. No setter runs.
pub(super) fn define_element<'js>(
    array: &Object<'js>,
    index: u32,
    value: &Value<'js>,
) -> Result<()> {
    Key::index(array.ctx(), index)?.define(array, value)
}
