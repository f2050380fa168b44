//! MCP results in a script, and what a report tells the model so that it wastes no turn.

use serde_json::{Value, json};
use toolscript::{Output, Runtime, Session, Tool, ToolError};

use crate::rig::{PIXEL, assert_has};

/// `say` gives an MCP result with the `texts`, `blocks` and `structured` that it is called with.
fn say() -> Tool {
    Tool::raw("say", "", json!({}), |args, _| async move {
        let list = |key: &str| args[key].as_array().cloned().unwrap_or_default();
        let texts = list("texts")
            .into_iter()
            .map(|text| json!({ "type": "text", "text": text }));
        Ok(Output::mcp(
            texts.chain(list("blocks")).collect(),
            args.get("structured").cloned(),
        ))
    })
    .with_mcp_result()
}

fn session() -> Session {
    let echo = Tool::raw("echo", "", json!({}), |args, _| async move {
        Ok(Output::new(args["value"].clone()))
    });
    let fail = Tool::raw("fail", "", json!({}), |args, _| async {
        Err(ToolError::from("no").with_data(args))
    });
    Runtime::builder()
        .tools([say(), echo, fail])
        .build()
        .unwrap()
        .session()
}

async fn text(script: &str) -> String {
    session().exec(script).await.text().into()
}

#[tokio::test]
async fn a_printed_result_shows_its_data_once() {
    let image =
        json!({ "type": "image", "mimeType": "image/png", "data": PIXEL.split(',').nth(1) });
    let link = json!({ "type": "resource_link", "uri": "a:b" });
    for (args, alone, in_a_list) in [
        (json!({ "texts": ["a \"b\""] }), "a \"b\"", r#"["a \"b\""]"#),
        (
            json!({ "texts": ["{ \"n\": 1.10 }"] }),
            "{ \"n\": 1.10 }",
            r#"[{"n":1.1}]"#,
        ),
        (
            json!({ "texts": ["{ \"n\": 1 }"], "structured": { "n": 1 } }),
            r#"{"n":1}"#,
            r#"[{"n":1}]"#,
        ),
        (
            json!({ "texts": ["line"], "structured": { "content": "line" } }),
            "line",
            r#"["line"]"#,
        ),
        (
            json!({ "texts": ["1", "2"], "structured": { "result": [1, 2] } }),
            r#"{"result":[1,2]}"#,
            r#"[{"result":[1,2]}]"#,
        ),
        (
            json!({ "texts": ["Found"], "structured": { "id": 7 } }),
            "Found\n{\"id\":7}",
            r#"[["Found",{"id":7}]]"#,
        ),
        (
            json!({ "blocks": [link] }),
            &link.to_string(),
            &format!("[{link}]"),
        ),
    ] {
        assert_eq!(text(&format!("tools.say({args})")).await, alone);
        assert_eq!(text(&format!("[await tools.say({args})]")).await, in_a_list);
    }
    let marked = text(&format!("tools.say({})", json!({ "blocks": [image] }))).await;
    assert_eq!(
        marked,
        "[image/png, 1 kB: pass its block in .content to image()]"
    );
}

#[tokio::test]
async fn a_result_is_its_text_as_a_string_and_its_members_as_json() {
    let script = "const r = await tools.say({texts: ['hi']}); text(`${r}`, r + '!', JSON.stringify(r), await tools.echo({value: r}))";
    let members = r#"{"content":[{"type":"text","text":"hi"}]}"#;
    assert_eq!(text(script).await, format!("hi hi! {members} {members}"));
}

#[tokio::test]
async fn a_result_survives_the_store_and_its_export() {
    let (first, second) = (session(), session());
    let script =
        "const r = await tools.say({texts: ['[1]']}); store('k', {all: [r], plain: {...r}})";
    assert!(!first.exec(script).await.is_error());
    second.import_store(&first.export_store()).unwrap();
    let script = "const {all: [r], plain} = load('k'); [r.json(), Object.keys(r), 'json' in plain]";
    assert_eq!(
        second.exec(script).await.text(),
        r#"[[1],["content"],false]"#
    );
}

#[tokio::test]
async fn json_reads_each_block_or_names_the_tool_and_its_text() {
    for (texts, expected) in [
        (
            json!(["{\"n\":9007199254740993}", "2"]),
            r#"[{"n":9007199254740993},2]"#,
        ),
        (json!(["Found 1:", "{\"n\":1}", "2"]), r#"{"n":1}"#),
        (
            json!(["{'n': 1}"]),
            "say gave text that is not JSON, so use .output. It starts: {'n': 1}",
        ),
        (json!([]), "say gave no text"),
    ] {
        assert_has(
            &text(&format!("(await tools.say({{texts: {texts}}})).json()")).await,
            &[expected],
        );
    }
}

#[tokio::test]
async fn a_tool_error_has_its_data_and_keeps_its_message_in_json() {
    let script = "tools.fail({retry: 5}).catch(error => text(error.data, JSON.stringify(error)))";
    assert_eq!(
        text(script).await,
        r#"{"retry":5} {"tool":"fail","kind":"failed","message":"no"}"#
    );
}

async fn learnt(tool: &str, calls: &[Value]) -> String {
    let session = session();
    for args in calls {
        assert!(
            !session
                .exec(format!("await tools.{tool}({args})"))
                .await
                .is_error()
        );
    }
    let found = session.call("tool_search", json!({ "query": tool })).await;
    let other = session
        .child()
        .build()
        .call("tool_search", json!({ "query": tool }))
        .await;
    assert_ne!(found.text(), other.text());
    found.text().into()
}

#[tokio::test]
async fn a_signature_learns_the_type_of_results_and_none_of_their_values() {
    let rows = json!([{ "id": 1, "tags": ["secret"] }, { "id": null, "by": { "name": "secret" } }]);
    let many: Vec<_> = (0..2000).map(|n| json!({ "n": n })).collect();
    for (values, expected) in [
        (
            vec![rows, json!([])],
            "{ id: number | null; tags?: string[]; by?: { name: string } }[]",
        ),
        (vec![json!(many)], "{ n: number }[]"),
        (
            vec![json!({ "secret@example.org": 1, "2026-01-02": 2 })],
            "{ [key: string]: number }",
        ),
        (
            vec![
                json!({ "secret": { "n": 1 }, "b": { "n": 2 }, "c": { "n": 3 }, "d": { "n": 4 }, "e": { "n": 5 } }),
            ],
            "{ [key: string]: { n: number } }",
        ),
        (
            vec![json!(r#"{"a-b": 9007199254740993}"#)],
            r#"string /* JSON of { "a-b": number | bigint } */"#,
        ),
        (
            vec![json!("{\"n\": \"secret\"}")],
            "string /* JSON of { n: string } */",
        ),
    ] {
        let calls: Vec<_> = values
            .iter()
            .map(|value| json!({ "value": value }))
            .collect();
        let found = learnt("echo", &calls).await;
        assert_has(&found, &[&format!("Promise<{expected}>")]);
        assert!(!found.contains("secret"), "{found}");
    }
    assert_has(
        &learnt("say", &[json!({ "texts": ["{\"n\":1}", "{\"n\":2}"] })]).await,
        &["Result<{ n: number }[]>"],
    );
    assert_has(
        &learnt("say", &[json!({ "texts": ["prose"] })]).await,
        &["not JSON"],
    );
}

#[tokio::test]
async fn a_failure_shows_the_types_of_the_results_unless_a_tool_failed() {
    let start =
        "const r = await tools.say({structured: {rows: [1]}}); await tools.echo({value: true});";
    let types = "- say: .json() is { rows: number[] }\n- echo: boolean\n";
    assert_has(&text(&format!("{start} r.items.length")).await, &[types]);
    assert!(
        !text(&format!("{start} await tools.fail()"))
            .await
            .contains(types)
    );
}

#[tokio::test]
async fn an_error_names_what_is_not_a_function() {
    for (script, callee) in [
        ("const a = {b: {}}; text(a.b.c(1))", "a.b.c"),
        (
            "[1].map(x => x)\n  .sortBy(1).join()",
            "[1].map(x => x).sortBy",
        ),
        ("const a = {}; a.b(JSON.stringify(1))", "a.b"),
        ("const f = x => x, a = {}; a.b(f(a))", "a.b"),
        ("const a = [{}]; a.map(x => x.run())", "x.run"),
        ("const out = [], a = {}; out.push(a.b())", "a.b or out.push"),
        ("const n: number = 1; const a: any = {}; a.b(n)", "a.b"),
        ("new Intl.Segmenter()", "Intl.Segmenter"),
    ] {
        assert_has(
            &text(script).await,
            &[&format!("TypeError: {callee} is not a function")],
        );
    }
    for (script, method) in [
        ("[1].map(undefined)", "map"),
        ("const o = {}; text([1].map(o.fn))", "map"),
        ("[1].sort(1)", "sort"),
    ] {
        assert_has(
            &text(script).await,
            &[&format!(
                "TypeError: the argument of {method} is not a function"
            )],
        );
    }
}

#[tokio::test]
async fn a_function_that_is_never_called_is_named_where_that_explains_the_run() {
    let named = "defines main, and never calls it";
    assert_has(
        &text("const n = 1; async function main() { text(n); main() }").await,
        &[named],
    );
    assert_has(
        &text("const main = () => tools.echo(); text('done')").await,
        &["done", named],
    );
    assert_eq!(text("const unused = () => 1; text('done')").await, "done");
}

#[tokio::test]
async fn what_is_missing_can_be_tested_for_and_has_a_hint() {
    let tests = "[typeof Intl.Segmenter, 'Locale' in Intl, !!new Intl.NumberFormat().formatRange, typeof crypto.subtle.sign]";
    assert_eq!(
        text(tests).await,
        r#"["undefined",false,false,"undefined"]"#
    );
    for (script, hint) in [
        ("new Intl.DisplayNames()", "not supported"),
        ("crypto.createHash('sha256')", "crypto.subtle.digest"),
        ("new AbortController()", "Promise.race"),
        ("new DOMParser()", "no DOM"),
        ("new Blob()", "Buffer"),
    ] {
        assert_has(&text(script).await, &["Hint: ", hint]);
    }
}

#[tokio::test]
async fn habits_work() {
    let script = "let reads = 0; class Mishap { code = 1 }
        text(Buffer.from(await crypto.subtle.digest('SHA-1', Buffer.from('YWJj', 'base64'))).toString('hex', 0, 4));
        text(new Date(0).toLocaleDateString('en-GB', {dateStyle: 'long', timeZone: 'UTC'}));
        text(JSON.stringify({get a() { return ++reads }, b: 1n})); throw new Mishap()";
    assert_eq!(
        text(script).await,
        "a9993e36\n1 January 1970\n{\"a\":1,\"b\":1}\nUncaught Mishap {\"code\":1}"
    );
}

#[tokio::test]
async fn our_own_arguments_are_read_as_models_send_them() {
    let session = session();
    let exec = json!({ "code": "inputs.n", "inputs": "{\"n\": 7}", "reuse": null });
    assert_eq!(session.call("exec", exec).await.text(), "7");
    for (limit, hits) in [(json!("1"), "1"), (json!(null), "2"), (json!(""), "2")] {
        let script = format!(
            "await tools.echo(); (await tools.tool_search({{query: 'say echo', limit: {limit}}})).tools.length"
        );
        assert_eq!(session.exec(script).await.text(), hits);
    }
    assert_has(
        session
            .call("exec", json!({ "source": "1", "inputs": "n=7" }))
            .await
            .text(),
        &["inputs: invalid type"],
    );
}

#[tokio::test]
async fn a_learnt_type_keeps_the_keys_that_are_names_and_hides_those_that_are_data() {
    let first = json!({ "first": "a" });
    for (value, expected) in [
        (
            json!({ "id": "a", "title": "b", "@odata.etag": "c" }),
            "{ id: string; title: string; [key: string]: any }",
        ),
        (
            json!({ "name": first, "billing": first, "shipping": first }),
            "{ name: { first: string }; billing: { first: string }; shipping: { first: string } }",
        ),
        (
            json!({ "sessions": { "sk_live_abcdefXYZ": 1 } }),
            "{ sessions: { [key: string]: number } }",
        ),
        (
            json!({ "NffrFeUfNVkHib": 1, "U02ABCDEF": 2 }),
            "{ [key: string]: number }",
        ),
        (
            json!({ "Carol Smith": 5, "Al Ng": 1, "bob": 2 }),
            "{ [key: string]: number }",
        ),
        (
            json!({ "diagnosis: HIV": [2] }),
            "{ [key: string]: number[] }",
        ),
        (
            json!([{ "First Name": "a" }]),
            r#"{ "First Name": string }[]"#,
        ),
        (
            json!({ "sha256Hash": 1, "avatarURL": 1, "user_firstName": 1, "ec2InstanceId": 1 }),
            "{ sha256Hash: number; avatarURL: number; user_firstName: number; ec2InstanceId: number }",
        ),
    ] {
        assert_has(
            &learnt("echo", &[json!({ "value": value })]).await,
            &[&format!("Promise<{expected}>")],
        );
    }
}

#[tokio::test]
async fn a_result_loses_nothing_and_repeats_nothing_in_a_script_or_at_top_level() {
    let direct = say().with_traits(|traits| traits.exposure = toolscript::Exposure::Direct);
    let direct = Runtime::builder().tool(direct).build().unwrap().session();
    let resource =
        |resource: Value| json!({ "blocks": [{ "type": "resource", "resource": resource }] });
    let mut wrong = Vec::new();
    for (args, once) in [
        (
            json!({ "texts": ["boom"], "structured": { "error": "boom" } }),
            vec![r#"{"error":"boom"}"#],
        ),
        (
            json!({ "texts": ["Found 2", r#"{"a":[1,2]}"#], "structured": { "a": [1, 2] } }),
            vec!["Found 2", "[1,2]"],
        ),
        (
            json!({ "texts": [r#"{"b":2,"a":1}"#], "structured": { "a": 1, "b": 2 } }),
            vec![r#""a":1"#],
        ),
        (
            json!({ "texts": [r#"{"a":1}"#, r#"{"a":2}"#], "structured": { "result": [{ "a": 1 }, { "a": 2 }] } }),
            vec![r#""a":1"#, r#""a":2"#],
        ),
        (
            resource(json!({ "uri": "file:///a.txt", "text": "AAA" })),
            vec!["file:///a.txt", "AAA"],
        ),
        (
            resource(
                json!({ "uri": "file:///c.pdf", "mimeType": "application/pdf", "blob": "AAAA" }),
            ),
            vec!["file:///c.pdf"],
        ),
        (
            resource(
                json!({ "uri": "file:///d.png", "mimeType": "image/png", "blob": PIXEL.split(',').nth(1) }),
            ),
            vec!["file:///d.png"],
        ),
    ] {
        for printed in [
            text(&format!("tools.say({args})")).await,
            text(&format!("[await tools.say({args})]")).await,
            direct.call("say", args.clone()).await.text().into(),
        ] {
            if once.iter().any(|part| printed.matches(part).count() != 1) {
                wrong.push(printed);
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[tokio::test]
async fn a_result_that_the_script_has_changed_can_be_printed() {
    let script = "const r = await tools.say({texts: ['hi'], structured: {ok: true}});
        r.content = [null]; text(r); r.content = 'mine'; text(r); delete r.content; text(r)";
    assert_eq!(
        text(script).await,
        "{\"ok\":true}\nnull\n{\"ok\":true}\n{\"content\":\"mine\"}\n{\"ok\":true}"
    );
}

#[tokio::test]
async fn json_keeps_the_digits_of_an_integer_of_any_size() {
    let numbers =
        "[123456789012345678901234567890,-9223372036854775809,1e+30,100000000000000000000]";
    let script = format!(
        "store('k', (await tools.say({{texts: ['{numbers}']}})).json()); text(load('k'), load('k').map(n => typeof n).join())"
    );
    assert_eq!(
        text(&script).await,
        format!("{numbers} bigint,bigint,number,number")
    );
}

#[tokio::test]
async fn a_buffer_gives_node_s_answers() {
    for (script, expected) in [
        (
            "`${new Buffer('abc')}${new Buffer('6869', 'hex')}${Buffer.from(new String('ab'))}`",
            "abchiab",
        ),
        (
            "const b = Buffer.alloc(4); [b.write('aé€', 0), b.write('ff', 3, 'hex'), b.toString('hex')]",
            r#"[3,1,"61c3a9ff"]"#,
        ),
        (
            "const b = Buffer.alloc(7); b.writeIntLE(-2, b.writeUInt32BE(258), 3); [b.toString('hex'), b.readUint8(3), b.readIntLE(4, 3)]",
            r#"["00000102feffff",2,-2]"#,
        ),
        (
            "try { Buffer.alloc(1).writeUInt8(256) } catch (error) { text(error.name) }",
            "RangeError",
        ),
        (
            "const b = Buffer.from('abc'); [b.compare(Buffer.from('xabc'), 1), b.lastIndexOf('a', -100), b.toLocaleString()]",
            r#"[0,-1,"abc"]"#,
        ),
    ] {
        assert_eq!(text(script).await, expected);
    }
}
