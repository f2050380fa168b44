//! The native half of `TextEncoder`, `TextDecoder`, `crypto.subtle`, `URL` and `URLSearchParams`.

use rquickjs::{Result, TypedArray, Value};

use sha2::Digest;

use super::Engine;
use super::natives::Args;

pub(super) fn encode_utf8<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    // A copy, so that the bytes are in the QuickJS heap and count against its limit.
    args.give(TypedArray::<u8>::new_copy(
        args.ctx.clone(),
        args.string(0)?,
    )?)
}

/// Gives `undefined` for invalid bytes if the second argument is true.
pub(super) fn decode_utf8<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let (array, fatal): (TypedArray<u8>, bool) = (args.get(0)?, args.get(1)?);
    // SAFETY: no JavaScript runs while the bytes are borrowed.
    let bytes = unsafe { array.as_bytes() }.unwrap_or_default();
    let text = if fatal {
        std::str::from_utf8(bytes).ok().map(Into::into)
    } else {
        Some(String::from_utf8_lossy(bytes))
    };
    args.give(text.as_deref())
}

/// `digest(algorithm, bytes)`, or `undefined` for an unknown algorithm.
pub(super) fn digest<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let (algorithm, array): (_, TypedArray<u8>) = (args.string(0)?, args.get(1)?);
    // SAFETY: no JavaScript runs while the bytes are borrowed.
    let bytes = unsafe { array.as_bytes() }.unwrap_or_default();
    let digest = match algorithm.as_str() {
        "SHA-1" => sha1::Sha1::digest(bytes).to_vec(),
        "SHA-256" => sha2::Sha256::digest(bytes).to_vec(),
        "SHA-384" => sha2::Sha384::digest(bytes).to_vec(),
        "SHA-512" => sha2::Sha512::digest(bytes).to_vec(),
        _ => return args.give(()),
    };
    args.give(TypedArray::<u8>::new_copy(args.ctx.clone(), digest)?)
}

/// `url(text, base, part, value)`: the parts of a URL after setting one, or `undefined`.
#[cfg(feature = "url")]
pub(super) fn url<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    use url::{Url, quirks};

    let text = args.string(0)?;
    let parsed = if args.value(1).is_undefined() {
        Url::parse(&text)
    } else {
        Url::parse(&args.string(1)?).and_then(|base| base.join(&text))
    };
    let Ok(mut url) = parsed else {
        return args.give(());
    };
    let value = &args.string(3)?;
    // The standard has setters ignore a value that does not fit.
    let _ = match args.string(2)?.as_str() {
        "protocol" => quirks::set_protocol(&mut url, value),
        "username" => quirks::set_username(&mut url, value),
        "password" => quirks::set_password(&mut url, value),
        "host" => quirks::set_host(&mut url, value),
        "hostname" => quirks::set_hostname(&mut url, value),
        "port" => quirks::set_port(&mut url, value),
        part => {
            match part {
                "pathname" => quirks::set_pathname(&mut url, value),
                "search" => quirks::set_search(&mut url, value),
                "hash" => quirks::set_hash(&mut url, value),
                _ => {}
            }
            Ok(())
        }
    };
    let parts = rquickjs::Object::new_proto(args.ctx.clone(), None)?;
    parts.set("origin", quirks::origin(&url))?;
    for (name, part) in [
        ("href", quirks::href(&url)),
        ("protocol", quirks::protocol(&url)),
        ("username", quirks::username(&url)),
        ("password", quirks::password(&url)),
        ("host", quirks::host(&url)),
        ("hostname", quirks::hostname(&url)),
        ("port", quirks::port(&url)),
        ("pathname", quirks::pathname(&url)),
        ("search", quirks::search(&url)),
        ("hash", quirks::hash(&url)),
    ] {
        parts.set(name, part)?;
    }
    args.give(parts)
}

#[cfg(feature = "url")]
pub(super) fn parse_query<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    let query = args.string(0)?;
    let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
    args.give(
        pairs
            .map(|(name, value)| vec![name, value])
            .collect::<Vec<_>>(),
    )
}

#[cfg(feature = "url")]
pub(super) fn encode_query<'js>(_: &Engine<'js>, args: &Args<'_, 'js>) -> Result<Value<'js>> {
    args.give(url::form_urlencoded::byte_serialize(args.string(0)?.as_bytes()).collect::<String>())
}
