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

/// `busy(pattern)` uses it so often that the faster way is taken for it from then on.
const BUSY: &str = "const busy = pattern => {
    for (let n = 0; n < 600; n++) ''.split(pattern);
    return pattern;
};";

#[tokio::test]
async fn a_busy_pattern_finds_what_any_other_does() {
    let script = r#"class General extends RegExp {}
        const atoms = String.raw`a a b b c A k s é \u017f 😀 \n \r , - \- \. \/ \\ . \w \W \d \D \s \S \x61 \u2028 \cJ \c \0 \8 \e { ]
            [ab] [^a] [a-c] [A-z] [^\S\n] [\w-] [\d-a] [\b] [] [^] [é-ſ] [\u0080-\uffff] \ud83d ab abc`.split(/\s+/);
        const counts = ['', '', '', '', '', '+', '*', '?', '+?', '*?', '??', '{2}', '{1,2}', '{0}', '{,2}'];
        const termOf = depth => pick([
            () => pick(atoms.slice(0, 6)) + pick(counts),
            () => pick(atoms) + pick(counts),
            () => pick(['^', '$', '\\b', '\\B', 'a', 'b', 'c', ',', 'a+', 'a*', '(?=a)']),
            () => depth ? `(${pick(['', '', '?:', '?:'])}${sourceOf(depth - 1)})${pick(counts)}` : 'a',
        ])();
        const sourceOf = depth => Array.from({length: pick([1, 1, 2, 3])},
            () => Array.from({length: pick([1, 2, 3])}, () => termOf(depth)).join('')).join('|');
        const letters = [[...'aabbc'], [...'abcABkK1 _,-.\n\b'], [...'abKſséÉ \u00a0\ufeff\n\r\u2028\ue000'], [...'ab 😀'], ['a', '\ud83d']];
        const calls = [
            (pattern, text) => pattern.test(text.padStart(40, '=')),
            (pattern, text) => text.match(pattern),
            (pattern, text) => text.split(pattern),
            ...['', '<$&é$$>', '[$1]', '$2$1', '$10$`$<a>$'].map(to => (pattern, text) => text.replace(pattern, to)),
        ];
        const sources = [String.raw`a*ab|a*a`, '(?:a|ab)c|(?:a|ab)b?', '(?:(a)|b)+', '(a*)?b', '.abb|b',
            String.raw`[^\x20-\ud7ff\ue000-\ufffd]`];
        for (let n = 0; n < 300; n++) {
            const [source, flags] = [sources[n] ?? sourceOf(1), pick(['', 'g', 'g']) + pick(['', '', 'i', 'm', 's', 'ims'])];
            const patterns = [busy(new RegExp(source, flags)), new General(source, flags)];
            for (let turn = 0; turn < (sources[n] ? 500 : 40); turn++) {
                const [call, text] = [pick(calls), textOf(pick(letters), pick([0, 2, 6, 12]))];
                const [fast, general] = patterns.map(pattern => {
                    pattern.lastIndex = 1;
                    return JSON.stringify([call(pattern, text), pattern.lastIndex]);
                });
                if (fast !== general) return `${patterns[0]} ${JSON.stringify(text)} ${call}: ${fast}, not ${general}`;
            }
        }
        'same'"#;
    assert_eq!(exec(&format!("{BUSY}\n{script}")).await, "same");
}

#[tokio::test]
async fn a_busy_pattern_does_not_backtrack() {
    let script = "busy(/^(?:a+)+$/).test('a'.repeat(100) + '!')";
    assert_eq!(exec(&format!("{BUSY}\n{script}")).await, "false");
}

#[tokio::test]
async fn a_busy_pattern_still_calls_what_a_script_has_replaced() {
    let calls = [
        "pattern.test(text)",
        "text.match(pattern)",
        "text.split(pattern)",
        "text.replace(pattern, '-')",
    ];
    let getter = "{get() { throw 'seen' }}";
    let lookups = [
        ("RegExp.prototype, 'exec'", &calls[..]),
        ("pattern, 'exec'", &[calls[0], calls[1], calls[3]]),
        ("RegExp.prototype, 'flags'", &calls[1..]),
        ("RegExp.prototype, 'hasIndices'", &calls[1..]),
        ("pattern, 'global'", &calls[1..]),
        (
            "Object.setPrototypeOf(pattern, {__proto__: RegExp.prototype}).__proto__, 'flags'",
            &calls[1..],
        ),
        ("RegExp, Symbol.species", &calls[2..3]),
        ("pattern.lastIndex = {}, 'valueOf'", &calls[..1]),
    ];
    for (lookup, calls) in lookups {
        for call in calls {
            let flags = if call.contains("test") { "" } else { "g" };
            let script = format!(
                "{BUSY} const [pattern, text] = [busy(/b/{flags}), 'ab'.repeat(50)];
                Object.defineProperty({lookup}, {getter});
                try {{ {call} }} catch (thrown) {{ return thrown }}"
            );
            assert_eq!(exec(&script).await, "seen", "{lookup} {call}");
        }
    }
    let frozen =
        "try { 'ab'.replace(Object.freeze(busy(/b/g)), '') } catch (error) { return error.name }";
    assert_eq!(exec(&format!("{BUSY} {frozen}")).await, "TypeError");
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

#[tokio::test]
async fn data_is_stringified_as_it_is_with_a_replacer() {
    let script = r#"class Row { id = 1 }
        const leaves = [null, undefined, true, 0, -0, -7, 0.1, 1e21, 1e-7, 2 ** 53, NaN, -Infinity, '', 'a"\\\n\0\x7f',
            'é😀\u2028', 'long'.repeat(200) + 'rope'.repeat(200), new Row(), Object.create(null)];
        const odd = ['\ud800', 5n, Symbol(), () => 1, new Date(0), new Map(), Object(1), [, 1], JSON.rawJSON('1.0')];
        const keys = ['a', 'b', '', '2', '10', '__proto__', 'é"', 'length', Symbol()];
        const several = make => Array.from({length: pick([0, 1, 2, 4])}, make);
        const valueOf = depth => pick([
            () => pick(pick([leaves, leaves, leaves, leaves, odd])),
            () => depth && several(() => valueOf(depth - 1)),
            () => depth && Object.fromEntries(several(() => [pick(keys), valueOf(depth - 1)])),
        ])();
        for (let n = 0; n < 5000; n++) {
            const [value, space] = [valueOf(3), pick([undefined, 0, 2, 2.9, 11, -1, NaN, 0.5])];
            const [fast, general] = [null, (_, member) => member].map(replacer => JSON.stringify(value, replacer, space));
            if (fast !== general) return `${fast} ${general}`;
        }
        'same'"#;
    assert_eq!(exec(script).await, "same");
}

#[tokio::test]
async fn stringify_refuses_a_cycle_and_writes_what_is_shared_or_deep() {
    let script = "const shared = {}, cycle = [{}];
        cycle[0].back = cycle;
        const deep = '['.repeat(500) + ']'.repeat(500);
        try { JSON.stringify(cycle) } catch (error) { text(error.name) }
        text(JSON.stringify([shared, shared]), JSON.stringify(JSON.parse(deep)) === deep)";
    assert_eq!(exec(script).await, "TypeError\n[{},{}] true");
}

#[tokio::test]
async fn stringify_runs_a_script_s_code_once() {
    for value in [
        "({get a() { return count() }})",
        "Object.defineProperty([0], 0, {get: count})",
        "Object.defineProperty({}, 'toJSON', {value: count})",
        "({__proto__: {get toJSON() { count() }}})",
        "({__proto__: new Proxy({}, {get: count, getOwnPropertyDescriptor: count})})",
        "new Proxy({}, {ownKeys: () => (count(), [])})",
        "(Array.prototype.toJSON = count, {a: {}})",
        "(Object.defineProperty(Array.prototype, 9, {get: count}), Array(10))",
    ] {
        let script = format!(
            "let calls = 0; const count = () => ++calls; JSON.stringify([{value}, new Date()]); calls"
        );
        assert_eq!(exec(&script).await, "1", "{value}");
    }
}
