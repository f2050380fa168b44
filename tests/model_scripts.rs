//! Scripts as models write them: what they mean, and where and how their errors are reported.

async fn run(source: &str) -> String {
    toolscript::Runtime::builder()
        .build()
        .unwrap()
        .session()
        .exec(source)
        .await
        .text()
        .to_string()
}

async fn assert_prints(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(run(source).await, *expected, "{source}");
    }
}

async fn assert_mentions(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        let text = run(source).await;
        assert!(text.contains(expected), "{source}\ngave: {text}");
    }
}

#[tokio::test]
async fn closures_keep_their_own_turn_of_a_loop_that_continues() {
    for rest in [
        "continue",
        "if (i) continue\nelse 0",
        "for (const j of [0]) continue outer",
        "continue as_well",
    ] {
        let head = "const made = []; outer: as_well: for (let i = 0; i < 3; i++)";
        let source = format!("{head} {{ made.push(() => i); {rest} }}\nmade.map(f => f())");
        assert_eq!(run(&source).await, "[0,1,2]", "{source}");
    }
}

#[tokio::test]
async fn continue_and_break_still_go_where_they_did() {
    assert_prints(&[
        ("let n = 0; for (let i = 0; i < 9; i++) if (i < 2) continue; else { n = i; break }\nn", "2"),
        ("let n = 0; for (let i = 0; i < 3; i++) { if (i) continue\n/a/.test(n++) }\nn", "1"),
        ("let n = 0; for (let i = 0; i < 3; i++) switch (i) { case 0: continue; default: n++; break }\nn", "2"),
    ])
    .await;
}

#[tokio::test]
async fn a_default_export_runs_exactly_once() {
    assert_prints(&[
        (
            "export default async function main() { text(1) }\nconst result = await main()",
            "1",
        ),
        (
            "export default async function main() { text(1) }\ntry { await main() } catch {}",
            "1",
        ),
        (
            "export default async function main() { text(1) }\ntext('remaining')",
            "remaining\n1",
        ),
        (
            "async function main() { text(1) }\nawait main();\nexport default main",
            "1",
        ),
        ("const main = () => 1; export { main as default }", "1"),
        (
            "export default function main(n = 2) { return n ? main(n - 1) : 'done' }",
            "done",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_default_export_need_not_be_a_function() {
    assert_prints(&[
        ("export default class A { static x = 1 }\nA.x", "1"),
        ("export default interface A {}\n1", "1"),
        (
            "const result = { n: 1 }; result.n++; export default result",
            r#"{"n":2}"#,
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_lone_function_may_have_types_and_comments_around_it() {
    assert_prints(&[
        ("async function () { return 1 }; // done", "1"),
        (
            "export interface A {}\ndeclare const tools: any;\nasync function main() { return 1 }",
            "1",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_lone_function_that_asks_for_tools_gets_them() {
    assert_prints(&[
        ("async (tools) => typeof tools", "object"),
        (
            "export default async function ({ tools, text }) { text(typeof tools) }",
            "object",
        ),
        (
            "async function main({ limit = 5 } = {}) { return limit }",
            "5",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_modifier_may_be_the_only_typescript() {
    assert_prints(&[
        ("class A { private x = 1 }\nnew A().x", "1"),
        ("class A { x?; m?() {} }\n1", "1"),
        ("class A { static readonly x = 1 }\nA.x", "1"),
        (
            "class A extends Set { override has() { return 1 } }\nnew A().has()",
            "1",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_fence_may_follow_the_pragma() {
    assert_prints(&[("// @exec: {\"max_output_tokens\": 500}\n```js\n1\n```", "1")]).await;
}

#[tokio::test]
async fn errors_point_into_the_text_as_sent() {
    assert_mentions(&[
        (
            "text(1);\nconst row = null;\nconst { id } = row;",
            "line 3, column 1",
        ),
        (
            "text(1);\nconst row = null;\nvar [id] = row;",
            "line 3, column 1",
        ),
        ("text(1);\nconst pattern = /(?i)a/;", "line 2, column 17"),
        ("async function () {\n  const a = ;\n}", "line 2, column 13"),
        ("1;\nimport.meta.url", "line 2, column 1"),
        (
            "const s: string = 'a\u{2028}b';\nmissing;\n1",
            "line 2, column 1",
        ),
        ("const s = `a\rb`;\nmissing;\n1", "line 2, column 1"),
        ("1;\natob('*')", "line 2, column 1"),
    ])
    .await;
}

#[tokio::test]
async fn errors_say_what_is_wrong() {
    assert_mentions(&[
        ("/(/", "invalid regular expression"),
        (
            "structuredClone(() => 1)",
            "DataCloneError: a function could not be cloned",
        ),
        (
            "namespace N { export const a = 1 }",
            "cannot have namespaces",
        ),
        ("@sealed class A {}", "cannot have decorators"),
        ("/(b)/.test('abc'); RegExp.$1", "not supported"),
    ])
    .await;
}

#[tokio::test]
async fn common_mistakes_get_a_fitting_hint() {
    assert_mentions(&[
        (
            "#!/bin/bash\nfor f in *; do echo $f; done",
            "not shell text",
        ),
        ("./run.sh --all", "not shell text"),
        ("```python\nx = [i for i in range(3)]\n```", "not Python"),
        ("for x in range(3):\n  print(x)", "not Python"),
        ("*** Begin Patch\n*** End Patch", "not a patch"),
        ("Here is the code:\n```js\n1\n```", "no text around it"),
        ("```js\n1\n```\nThis prints one.", "no text around it"),
        ("const cmd = `for f in *; do echo ${f}; done`", "`inputs`"),
        ("function f() { return await (1) }\nf()", "to be async"),
        ("const text = 'a'; text(text)", "hides text"),
        ("await sleep(10)", "setTimeout"),
        ("new Set<string>(['a'])", "type argument"),
    ])
    .await;
}

#[cfg(feature = "url")]
#[tokio::test]
async fn search_parameters_are_not_taken_for_an_empty_object() {
    assert_prints(&[(
        "new URLSearchParams('a=1')",
        r#"URLSearchParams[["a","1"]]"#,
    )])
    .await;
    assert_mentions(&[(
        "store('query', new URLSearchParams('a=1'))",
        "convert it first",
    )])
    .await;
}

#[cfg(feature = "locale")]
#[tokio::test]
async fn a_24_hour_clock_starts_at_zero() {
    assert_prints(&[(
        "new Date(3e5).toLocaleTimeString('en-US', { hour12: false, timeZone: 'UTC' })",
        "00:05:00",
    )])
    .await;
}

#[tokio::test]
async fn export_is_an_error_where_it_has_no_meaning() {
    for source in [
        "let a: number; class A { export x = 1 }",
        "let a: number; function f(export x) {}",
        "export export const x = 1",
    ] {
        assert!(run(source).await.starts_with("SyntaxError"), "{source}");
    }
}
