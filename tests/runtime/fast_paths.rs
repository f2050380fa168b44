//! The built-ins that have a faster way give what the general way gives.

use toolscript::Runtime;

/// `pick(items)` and `textOf(items, length)`, from a fixed seed.
const SEEDED: &str = "let seed = 1;
    const pick = items => items[(seed = seed * 48271 % 2147483647) % items.length];
    const textOf = (items, length) => Array.from({length}, () => pick(items)).join('');";

async fn exec(script: &str) -> String {
    let session = Runtime::builder().build().unwrap().session();
    session
        .exec(format!("{SEEDED}\n{script}"))
        .await
        .text()
        .into()
}

#[tokio::test]
async fn a_long_text_splits_as_it_does_with_a_limit() {
    let script = r"const patterns = [/\s+/, /\r?\n/, /(,)|(a)/, /a*/, /a*?/, /(?:)/, /^/m, /$/m, /\b/, /(?=a)/, /(?<=a)/g,
            /A/i, /./s, /(?<x>b)\k<x>?/d, /a/y, /\ud83d/, /(?:)/u, /[/]|$/, /x/];
        for (let n = 0; n < 3000; n++) {
            const [pattern, text] = [pick(patterns), textOf(['a', 'b', ' ', ',', '\n', '\r\n', '/', '😀'], 70)];
            pattern.lastIndex = 3;
            const [fast, general] = [text.split(pattern), text.split(pattern, 1e9)];
            const same = fast.length === general.length && fast.every((part, at) => part === general[at]);
            if (!same || pattern.lastIndex !== 3) return `${pattern} ${JSON.stringify(text)}`;
        }
        'same'";
    assert_eq!(exec(script).await, "same");
}

#[tokio::test]
async fn a_long_split_still_calls_what_a_script_has_replaced() {
    for replacement in [
        "RegExp.prototype.exec = () => null",
        "Object.defineProperty(RegExp.prototype, 'ignoreCase', {value: false})",
        "Object.defineProperty(pattern, 'flags', {value: ''})",
        "Object.defineProperty(RegExp, Symbol.species, {value: function () { return /x/y }})",
        "Object.setPrototypeOf(pattern, {__proto__: RegExp.prototype, flags: ''})",
    ] {
        let script =
            format!("const pattern = /B/i; {replacement}; 'ab'.repeat(50).split(pattern).length");
        assert_eq!(exec(&script).await, "1", "{replacement}");
    }
}

#[tokio::test]
async fn ascii_texts_compare_as_the_collator_has_them() {
    let script = r"const { compare } = new Intl.Collator('en');
        const ascii = Array.from({length: 128}, (_, code) => String.fromCharCode(code));
        const pairs = ascii.flatMap(a => ascii.map(b => [a, b]));
        for (let n = 0; n < 20000; n++) pairs.push([0, 1].map(() => textOf([...'aAbB1 -_\t\0'], pick([0, 1, 2, 3]))));
        pairs.find(([a, b]) => a.localeCompare(b) !== compare(a, b)) ?? 'same'";
    assert_eq!(exec(script).await, "same");
}
