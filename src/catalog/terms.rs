//! Text as the terms that search compares.

use rust_stemmers::{Algorithm, Stemmer};

/// Scripts written without spaces between words: Thai, kana, Han and Hangul.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}'
        | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

/// Gives `found` each word of `text`, with identifiers split. Text without spaces comes as its
/// characters and their pairs.
pub(super) fn words<'a>(text: &'a str, mut found: impl FnMut(&'a str)) {
    for run in text
        .split(|c: char| !c.is_alphanumeric() && !is_unspaced(c))
        .filter(|run| !run.is_empty())
    {
        let (mut start, mut previous) = (0, None::<(usize, char)>);
        for (at, c) in run.char_indices() {
            if let Some((before, p)) = previous.replace((at, c)) {
                // In "HTTPServer" a word starts at the S, but "URLs" is one word.
                let after = &run[at + c.len_utf8()..];
                let starts_word = || after.starts_with(char::is_lowercase) && after != "s";
                let camel = c.is_uppercase() && (p.is_lowercase() || starts_word());
                if camel || is_unspaced(c) || is_unspaced(p) || c.is_numeric() != p.is_numeric() {
                    found(&run[std::mem::replace(&mut start, at)..at]);
                }
                if is_unspaced(c) && is_unspaced(p) {
                    found(&run[before..at + c.len_utf8()]);
                }
            }
        }
        found(&run[start..]);
        // "GitHub" must also meet "github".
        if start > 0 && run.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            found(run);
        }
    }
}

/// The form under which a word is indexed.
pub(super) fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English)
        .stem(&word.to_lowercase())
        .into_owned()
}

/// How much a word of a query says about the tool that is wanted.
pub(super) fn weight(word: &str) -> f32 {
    const GRAMMAR: &str = "a about am an and any are as at be been but by can could did do does for from had has have \
        he her his how i if in into is it its m me my of on or our please s she should so some such t than that the \
        their them then there these they this those to us was we were what when where which who will with would you your";
    const PHRASING: &str = "able all also based being give help just know let like looking more most need no not other \
        out possible provide really specific tell up use using very want whether while why";
    let is_in = |list: &str| {
        list.split(' ')
            .any(|listed| listed.eq_ignore_ascii_case(word))
    };
    match word {
        _ if is_in(GRAMMAR) => 0.02,
        _ if is_in(PHRASING) => 0.2,
        _ => 1.0,
    }
}

/// The stems of words that tools use in place of each other, if `stem` is among them.
pub(super) fn synonyms(stem: &str) -> &'static [&'static str] {
    const GROUPS: [&[&str]; 8] = [
        &["creat", "make", "add", "new", "generat"],
        &["delet", "remov"],
        &["get", "fetch", "retriev", "read"],
        &["search", "find", "lookup", "queri"],
        &["updat", "edit", "modifi", "chang"],
        &["list", "show"],
        &["imag", "pictur", "photo"],
        &["folder", "directori"],
    ];
    GROUPS
        .into_iter()
        .find(|group| group.contains(&stem))
        .unwrap_or_default()
}
