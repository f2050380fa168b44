//! Signatures, validation, search and definitions.

use serde_json::{Value, json};
use toolscript::{Output, Runtime, Session, Tool};

use crate::rig::assert_has;

fn tool(name: &str, description: &str, schema: Value) -> Tool {
    Tool::raw(name, description, schema, |args, _| async {
        Ok(Output::new(args))
    })
    .deferred()
}

fn with_schema(schema: Value) -> Session {
    Runtime::builder()
        .tool(tool("t", "", schema))
        .build()
        .unwrap()
        .session()
}

async fn signature(session: &Session) -> String {
    session
        .exec("(await tools.tool_search('select:t')).tools[0].signature")
        .await
        .text()
        .into()
}

fn library() -> Vec<Tool> {
    let plain = |name, description| tool(name, description, json!({}));
    vec![
        plain(
            "mcp__github__createPullRequest",
            "Open a pull request in a repository.",
        ),
        plain(
            "mcp__gitlab__create_merge_request",
            "Open a merge request in a repository.",
        ),
        plain("weather", "查询城市的天气预报"),
        plain("translate", "文章を翻訳します"),
        plain("send", "Deliver a note.").with_hints("email"),
        tool(
            "book",
            "Reserve.",
            json!({ "properties": { "seat": { "description": "Aisle or window" } } }),
        ),
    ]
}

async fn found(session: &Session, query: &str) -> String {
    let source = "(await tools.tool_search(inputs)).tools.map(t => t.name.replace('mcp__', '')).join(' ') || 'none'";
    session
        .call(
            "exec",
            json!({ "source": source, "inputs": { "query": query } }),
        )
        .await
        .text()
        .into()
}

#[tokio::test]
async fn schemas_become_typescript() {
    for (schema, expected) in [
        (
            json!({ "type": ["integer", "null"], "minimum": 1, "default": 2 }),
            "/** (integer, minimum 1, default 2) */ a?: number | null",
        ),
        (
            json!({ "type": "string", "nullable": true, "description": "x */ y\nz" }),
            "/** x *\\/ y z */ a?: string | null",
        ),
        (
            json!({ "items": { "enum": ["x", 1] } }),
            "a?: (\"x\" | 1)[]",
        ),
        (
            json!({ "prefixItems": [{ "type": "string" }, { "const": 1 }], "minItems": 1, "items": false }),
            "a?: [string, 1?]",
        ),
        (
            json!({ "items": [{ "type": "string" }], "additionalItems": { "type": "number" } }),
            "a?: [string?, ...number[]]",
        ),
        (
            json!({ "additionalProperties": { "$ref": "#/properties/a" } }),
            "type A = { [key: string]: A };",
        ),
        (
            json!({ "allOf": [{ "properties": { "b-c": true } }, { "oneOf": [{ "type": "null" }, { "type": "string" }] }] }),
            "{ \"b-c\"?: unknown } & (null | string)",
        ),
        (
            json!({ "properties": { "b": true }, "required": ["b", "c"] }),
            "{ b: unknown; c: unknown }",
        ),
        (
            json!({ "properties": { "b": { "type": "string" } }, "additionalProperties": { "type": "number" } }),
            "{ b?: string; /** other keys: number */ [key: string]: unknown }",
        ),
        (
            json!({ "anyOf": [{ "$ref": "#/properties/a" }] }),
            "type A = unknown;",
        ),
    ] {
        assert_has(
            &signature(&with_schema(json!({ "properties": { "a": schema } }))).await,
            &[expected],
        );
    }
}

#[tokio::test]
async fn typed_handlers_give_their_schemas() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Args {
        /// The word
        word: String,
    }
    let typed = Tool::new("t", "", |args: Args, _| async move { Ok(vec![args.word]) });
    let session = Runtime::builder().tool(typed).build().unwrap().session();
    assert_eq!(
        signature(&session).await,
        "declare const tools: { t(args: { /** The word */ word: string }): Promise<string[]> };"
    );
    assert_eq!(session.exec("tools.t('lone')").await.text(), r#"["lone"]"#);
}

#[tokio::test]
async fn only_the_part_over_the_budget_is_unknown() {
    let properties: Value = (0..20_000)
        .map(|n| (format!("p{n}"), json!({ "type": "string" })))
        .collect();
    let session = with_schema(json!({ "properties": properties }));
    let report = session.exec("const s = (await tools.tool_search('select:t')).tools[0].signature; [s.length < 2e5, s.slice(0, 60), s.slice(-60)]").await;
    assert_has(
        report.text(),
        &["true", "p0?: string", "[more: string]: unknown"],
    );
}

#[tokio::test]
async fn a_refusal_names_the_path_the_expectation_the_value_and_the_signature() {
    let row = json!({ "anyOf": [{ "type": "null" }, { "type": "object", "properties": { "n": { "maximum": 9 } } }] });
    let session =
        with_schema(json!({ "properties": { "rows": { "items": row } }, "required": ["id"] }));
    let report = session.exec("tools.t({rows: [null, {n: 12}]})").await;
    assert_has(
        report.text(),
        &[
            "args.rows[1].n: 12 is greater than the maximum of 9",
            "\"id\" is a required",
            "declare const tools",
        ],
    );
}

#[tokio::test]
async fn a_broken_part_of_a_schema_accepts_anything_and_the_rest_still_checks() {
    let chain: Value = (0..3000)
        .map(|n| {
            (
                format!("d{n}"),
                json!({ "allOf": [{ "$ref": format!("#/$defs/d{}", n + 1) }] }),
            )
        })
        .collect();
    for broken in [
        json!({ "$ref": "#/$defs/gone" }),
        json!({ "$ref": "file:///nowhere.json" }),
        json!({ "$ref": "#/properties/a" }),
        json!({ "$ref": "#/$defs/d0" }),
        json!({ "type": "any" }),
        json!({ "type": "string", "pattern": "(" }),
        json!({ "type": "string", "required": true }),
        json!({ "items": [{ "type": "string" }] }),
        json!("string"),
    ] {
        let defs = if broken["$ref"] == "#/$defs/d0" {
            chain.clone()
        } else {
            json!({})
        };
        let session = with_schema(
            json!({ "$defs": defs, "properties": { "a": broken, "b": { "type": "number" } } }),
        );
        let report = session
            .exec("[await tools.t({a: 'x'}), await tools.t({b: 'x'}).catch(e => e.kind)]")
            .await;
        assert_eq!(
            report.text(),
            r#"[{"a":"x"},"invalid_arguments"]"#,
            "{broken}"
        );
    }
}

#[tokio::test]
async fn a_part_that_is_not_enforced_causes_no_refusal_and_the_rest_still_checks() {
    let (gone, date) = (
        json!({ "$ref": "#/gone" }),
        json!({ "type": "string", "format": "date" }),
    );
    let catastrophic = json!({ "type": "string", "pattern": "^(?=(a+)+\\1$)b" });
    let word = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    for (schema, valid, invalid) in [
        (
            json!({ "oneOf": [date, { "$ref": "#/$defs/time" }] }),
            json!("2026-01-02"),
            json!(1),
        ),
        (
            json!({ "type": "string", "oneOf": [gone, { "minLength": 1 }] }),
            json!("x"),
            json!(1),
        ),
        (
            json!({ "type": "string", "oneOf": [{ "pattern": "(" }, { "minLength": 1 }] }),
            json!("x"),
            json!(1),
        ),
        (
            json!({ "type": "string", "not": date }),
            json!("x"),
            json!(1),
        ),
        (
            json!({ "if": date, "then": { "minLength": 10 }, "else": { "const": "x" } }),
            json!("x"),
            json!("y"),
        ),
        (
            json!({ "contains": date, "maxContains": 1 }),
            json!(["2026-01-02", "x"]),
            json!([1]),
        ),
        (
            catastrophic.clone(),
            json!("a".repeat(60) + "!"),
            json!("c"),
        ),
        (
            json!({ "anyOf": [catastrophic, { "type": "null" }] }),
            json!("a".repeat(60) + "!"),
            json!(1),
        ),
        (word(r"^\w+$"), json!("José"), json!("a b")),
        (word(r"^[\w.-]+\d$"), json!("李.٣"), json!("a b1")),
        (word(r"^[^\w][^\W\d]$"), json!("éé"), json!("ab")),
        (
            json!({ "patternProperties": { r"^\w+$": true }, "additionalProperties": false }),
            json!({ "é": 1 }),
            json!({ "-": 1 }),
        ),
        (
            json!({ "nullable": true, "$ref": "#/$defs/time" }),
            json!(null),
            json!(1),
        ),
        (
            json!({ "$id": "http://a.test/b/", "$defs": { "c": { "$id": "c", "type": "string" } }, "$ref": "../b/c" }),
            json!("x"),
            json!(1),
        ),
        (
            json!({ "oneOf": [{ "type": "number" }, { "type": "integer" }] }),
            json!(1.5),
            json!(1),
        ),
    ] {
        let time = json!({ "type": "string", "format": "date-time" });
        let session =
            with_schema(json!({ "$defs": { "time": time }, "properties": { "a": schema } }));
        let script = format!(
            "Promise.all([{valid}, {invalid}].map(a => tools.t({{a}}).then(() => 'sent', error => error.kind)))"
        );
        assert_eq!(
            session.exec(script).await.text(),
            r#"["sent","invalid_arguments"]"#,
            "{schema}"
        );
    }
    let session = with_schema(json!({ "properties": { "a": word(r"^\w+$") } }));
    assert_has(
        session.exec("tools.t({a: '-'})").await.text(),
        &[r#"does not match "^\w+$""#],
    );
}

#[tokio::test]
async fn a_tool_that_takes_nothing_can_be_called() {
    let unit = Tool::new("t", "", |(): (), _| async { Ok(7) });
    let session = Runtime::builder().tool(unit).build().unwrap().session();
    assert_eq!(
        session
            .exec("[await tools.t(), await tools.t({})]")
            .await
            .text(),
        "[7,7]"
    );
    assert_has(&signature(&session).await, &["t(args?: {})"]);
}

#[test]
fn a_tool_that_cannot_be_registered_is_named() {
    let deep = (0..200).fold(json!({}), |schema, _| json!({ "items": schema }));
    for (tools, why) in [
        (
            vec![tool("a", "", json!({})), tool("a", "", json!({}))],
            "another tool",
        ),
        (vec![tool("tool_search", "", json!({}))], "own tools"),
        (vec![tool("a", "", deep)], "128 levels"),
    ] {
        assert_has(
            &Runtime::builder()
                .tools(tools)
                .build()
                .unwrap_err()
                .to_string(),
            &[why],
        );
    }
}

#[tokio::test]
async fn search_splits_stems_forgives_and_reads_every_field() {
    let runtime = Runtime::builder().tools(library()).build().unwrap();
    let session = runtime.session();
    for (query, expected) in [
        ("pulling", "github__createPullRequest"),
        (
            "merge requests",
            "gitlab__create_merge_request github__createPullRequest",
        ),
        ("+GitLab pull request", "gitlab__create_merge_request"),
        ("trnaslate", "translate"),
        ("北京天气怎么样", "weather"),
        ("翻訳", "translate"),
        ("emails", "send"),
        ("aisle", "book"),
        ("select:send, nope,book", "send book"),
        ("zebra", "none"),
    ] {
        assert_eq!(found(&session, query).await, expected, "{query}");
    }
    assert_eq!(
        found(
            &runtime.session_builder().deny(["*lab*"]).build(),
            "merge request"
        )
        .await,
        "github__createPullRequest"
    );
}

#[tokio::test]
async fn a_ranker_orders_results_but_cannot_widen_the_scope() {
    let ranker = |query: String, candidates: Vec<Tool>| async move {
        let last = candidates.last().unwrap().name().to_owned();
        if query == "aisle" {
            Err("offline".into())
        } else {
            Ok(vec!["send".to_owned(), last.clone(), last])
        }
    };
    let session = Runtime::builder()
        .tools(library())
        .ranker(ranker)
        .build()
        .unwrap()
        .session_builder()
        .deny(["send"])
        .build();
    assert_eq!(
        (
            found(&session, "sunshine").await,
            found(&session, "aisle").await
        ),
        ("weather".into(), "book".into())
    );
}

#[tokio::test]
async fn a_search_result_keeps_to_its_budget() {
    let tools = (0..20).map(|n| tool(&format!("t{n:02}"), &"word ".repeat(5000), json!({})));
    let session = Runtime::builder().tools(tools).build().unwrap().session();
    let report = session
        .call("tool_search", json!({ "query": format!("select:{}", (0..20).map(|n| format!("t{n:02},")).collect::<String>()) }))
        .await;
    assert!(
        report.text().len() < 25_000 && report.text().ends_with("t18,t19"),
        "{}",
        report.text().len()
    );
}

#[tokio::test]
async fn definitions_never_change_and_a_run_keeps_its_snapshot() {
    let rig = crate::rig::Rig::new(Default::default());
    let runtime = rig.builder().tools(library()).build().unwrap();
    let (session, reordered) = (
        runtime.session(),
        Runtime::builder().tools(runtime.tools().into_iter().rev()),
    );
    let before = session.definitions();
    let run = tokio::spawn(
        session.exec("await tools.step({held: true}); ['send' in tools, 'added' in tools]"),
    );
    rig.logged("+step").await;
    runtime
        .update_tools(|tools| tools.retain(|tool| tool.name() != "send"))
        .unwrap();
    runtime
        .update_tools(|tools| tools.push(tool("added", "", json!({}))))
        .unwrap();
    rig.release();
    assert_eq!(run.await.unwrap().text(), "[true,false]");
    assert_eq!(
        session
            .exec("['send' in tools, 'added' in tools]")
            .await
            .text(),
        "[false,true]"
    );
    assert_eq!(
        [
            session.definitions(),
            reordered.build().unwrap().session().definitions()
        ],
        [before.clone(), before]
    );
}

#[test]
fn the_exec_description_is_short_unless_search_is_off() {
    let description = |builder: toolscript::RuntimeBuilder| {
        builder
            .tools(library())
            .build()
            .unwrap()
            .session()
            .definitions()
            .remove(0)
            .description
    };
    let short = description(Runtime::builder());
    assert!(short.chars().count() < 1400 && !short.contains("book"));
    let long = description(Runtime::builder().without_search());
    assert!(long.contains("Aisle or window") && !long.contains("tool_search"));
}

#[tokio::test]
async fn a_deep_value_under_recursive_alternatives_is_judged_at_once() {
    let (arg, op) = (
        json!({ "$ref": "#/$defs/n" }),
        |name| json!({ "const": name }),
    );
    let step = |name| json!({ "type": "object", "properties": { "arg": arg, "op": op(name) } });
    let node = json!({ "anyOf": [step("neg"), step("not"), { "type": "string" }] });
    let session = with_schema(json!({ "properties": { "f": arg }, "$defs": { "n": node } }));
    let script = "Promise.all([5, 'x'].map(f => {
        for (let n = 0; n < 90; n++) f = {arg: f, op: 'not'};
        return tools.t({f}).then(() => 'valid', e => e.kind) }))";
    assert_eq!(
        session.exec(script).await.text(),
        r#"["invalid_arguments","valid"]"#
    );
}

#[tokio::test]
async fn a_tool_out_of_scope_takes_no_identifier() {
    let runtime = Runtime::builder()
        .tools(["a-b", "a_b", "c-d", "c.d"].map(|name| tool(name, "", json!({}))))
        .build()
        .unwrap();
    let report = runtime
        .session()
        .exec("await tools.a_b(); 'c_d' in tools")
        .await;
    assert_eq!(
        (report.calls()[0].tool.as_str(), report.text()),
        ("a_b", "false")
    );
    let report = runtime
        .session_builder()
        .deny(["a_b", "c.d"])
        .build()
        .exec("await tools.a_b(); 'c_d' in tools")
        .await;
    assert_eq!(
        (report.calls()[0].tool.as_str(), report.text()),
        ("a-b", "true")
    );
}

#[tokio::test]
async fn a_direct_tool_has_a_name_that_every_provider_takes() {
    let long = "n".repeat(70);
    let names = ["docs.find", "a.b", "a:b", "größe", &long, "plain-name"];
    let tools = names.map(|name| {
        let own_name = name.to_owned();
        let answer = move |_, _| std::future::ready(Ok(toolscript::Output::new(own_name.clone())));
        Tool::raw(name, name, json!({ "type": "object" }), answer)
            .with_traits(|traits| traits.exposure = toolscript::Exposure::Direct)
    });
    let session = toolscript::Runtime::builder()
        .tools(tools)
        .build()
        .unwrap()
        .session();
    let mut offered = Vec::new();
    for definition in &session.definitions()[2..] {
        let name = &definition.name;
        assert!(
            name.len() <= 64
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)),
            "{name}"
        );
        assert_eq!(
            session.call(name, json!({})).await.text(),
            definition.description
        );
        offered.push(name.clone());
    }
    assert_eq!(
        (offered.len(), &*offered[2], &*offered[5]),
        (6, "docs_find", "plain-name")
    );
}

/// The cases in which the schema of `a` does not accept the first value and refuse the second.
async fn misjudged(cases: Vec<(Value, Value, Value)>) -> Vec<String> {
    let mut wrong = Vec::new();
    for (schema, valid, invalid) in cases {
        let session = with_schema(json!({ "properties": { "a": schema } }));
        let script = format!(
            "Promise.all([{valid}, {invalid}].map(a => tools.t({{a}}).then(() => 'sent', error => error.kind)))"
        );
        let report = session.exec(script).await;
        if report.text() != r#"["sent","invalid_arguments"]"# {
            wrong.push(format!("{schema}: {}", report.text()));
        }
    }
    wrong
}

#[tokio::test]
async fn a_reference_that_is_not_escaped_is_followed() {
    for name in ["Page[User]", "Page<User>", "My Type", "用户", "100%"] {
        let session = with_schema(json!({
            "$defs": { name: { "type": "boolean" } },
            "properties": { "a": { "$ref": format!("#/$defs/{name}") }, "b": { "$ref": "http://[" } },
        }));
        let script = "Promise.all([{a: true, b: 1}, {a: 1}].map(args => tools.t(args).then(() => 'sent', error => error.kind)))";
        assert_eq!(
            session.exec(script).await.text(),
            r#"["sent","invalid_arguments"]"#,
            "{name}"
        );
        assert_has(&signature(&session).await, &["boolean"]);
    }
}

#[tokio::test]
async fn rewriting_a_schema_causes_no_refusal_and_keeps_its_references() {
    let nullable = |kind: &str| json!({ "type": kind, "nullable": true });
    let into = |x: Value, path: &str| json!({ "properties": { "x": x, "y": { "$ref": format!("#/properties/a/properties/x/{path}") } } });
    let either =
        json!({ "nullable": true, "anyOf": [{ "type": "string" }, { "type": "integer" }] });
    let loosened = json!({ "oneOf": [{ "format": "date" }, { "type": "string" }] });
    let cases = vec![
        (
            json!({ "oneOf": [nullable("string"), { "type": "null" }] }),
            json!(null),
            json!(1),
        ),
        (
            json!({ "oneOf": [nullable("string"), nullable("array")] }),
            json!(null),
            json!(1),
        ),
        (
            json!({ "not": nullable("string"), "maximum": 0 }),
            json!(null),
            json!(1),
        ),
        (
            into(either.clone(), "anyOf/0"),
            json!({ "y": "s" }),
            json!({ "y": null }),
        ),
        (
            into(either, "anyOf/1"),
            json!({ "y": 1, "x": 1 }),
            json!({ "y": "s" }),
        ),
        (
            into(loosened, "oneOf/1"),
            json!({ "y": "s" }),
            json!({ "y": 1 }),
        ),
    ];
    assert_eq!(misjudged(cases).await, [""; 0]);
}

#[tokio::test]
async fn a_pattern_accepts_what_javascript_or_python_would_and_is_still_enforced() {
    let patterns = [
        (r"^[.-\w]+$", "a-b.c", "a b"),
        (r"^[+-\w]+$", "a-+", "a<b;"),
        (r"^[\w-.]+$", "a-b.é", "a b!"),
        (r"^[]\w]+$", "a]", "a!"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^(?!\d)\w+$", "٣a", "1a"),
        (r"^(?!\W)(a|\S)\w$", "éé", "-a"),
        (r"^[a-z]+$", "abc\n", "abc\n\n"),
        (r"^[\w.-]{1,64}@[\w.-]{1,255}$", "é@b.c", "a b!"),
        (r"^\w{3,64}(\.\w{1,64}){0,8}$", "abc.d", "a b!"),
    ];
    let mut cases: Vec<_> = patterns
        .into_iter()
        .map(|(pattern, valid, invalid)| {
            (json!({ "pattern": pattern }), json!(valid), json!(invalid))
        })
        .collect();
    for (pattern, key) in [(r"^\w+$", "a"), (r"^\W+$", "-")] {
        let schema = json!({ "patternProperties": { pattern: { "type": "integer" } } });
        cases.push((schema, json!({ "é": "x" }), json!({ key: "x" })));
    }
    assert_eq!(misjudged(cases).await, [""; 0]);
}

#[test]
fn a_direct_tool_s_schema_keeps_its_properties_its_required_keys_and_its_references() {
    let offered = |schema: Value| {
        let direct = tool("zz", "", schema)
            .with_traits(|traits| traits.exposure = toolscript::Exposure::Direct);
        let definitions = Runtime::builder()
            .tool(direct)
            .build()
            .unwrap()
            .session()
            .definitions();
        definitions
            .iter()
            .find(|definition| definition.name == "zz")
            .unwrap()
            .input_schema
            .clone()
    };
    let by = |key: &str| json!({ "properties": { key: { "type": "string" } }, "required": [key] });
    let all = offered(json!({
        "allOf": [{ "allOf": [by("a")] }, { "$ref": "#/$defs/b" }, { "anyOf": [by("c"), { "$ref": "#" }] }],
        "$defs": { "b": by("b") },
    }));
    assert_eq!(all["required"], json!(["a", "b"]));
    assert_eq!(all["properties"].as_object().unwrap().len(), 3);

    let target = |schema: &Value, from: &Value| {
        schema
            .pointer(&from["$ref"].as_str().unwrap()[1..])
            .cloned()
    };
    let one = offered(
        json!({ "oneOf": [by("a"), { "properties": { "b": { "$ref": "#/oneOf/0/properties/a" } } }] }),
    );
    assert_eq!(
        target(&one, &one["properties"]["b"]),
        Some(json!({ "type": "string" }))
    );
    let list = offered(json!({ "type": "array", "items": { "$ref": "#" } }));
    assert_eq!(
        target(&list, &list["properties"]["input"]["items"]).unwrap()["type"],
        "array"
    );
}

fn session_with_direct_tool(schema: Value) -> Session {
    let direct =
        tool("zz", "", schema).with_traits(|traits| traits.exposure = toolscript::Exposure::Direct);
    Runtime::builder().tool(direct).build().unwrap().session()
}

#[tokio::test]
async fn an_argument_beside_a_direct_tool_s_wrapped_input_is_refused() {
    let session = session_with_direct_tool(json!({ "type": "string" }));
    let args = json!({ "input": "rm x", "dry_run": true });
    let report = session.call("zz", args).await;
    assert!(report.is_error(), "{}", report.text());
    assert_has(report.text(), &["\"dry_run\"", "Call zz with {input}"]);
    let args = json!({ "input": "rm x", "dry_run": null, "_meta": {} });
    assert_eq!(session.call("zz", args).await.text(), "rm x");
}

#[tokio::test]
async fn a_direct_tool_whose_types_lack_object_is_wrapped() {
    let session = session_with_direct_tool(json!({ "type": ["string", "null"] }));
    assert_eq!(
        session.definitions()[2].input_schema["properties"],
        json!({ "input": { "type": ["string", "null"] } })
    );
    for (input, text) in [(json!("x"), "x"), (Value::Null, "null")] {
        let report = session.call("zz", json!({ "input": input })).await;
        assert_eq!(report.text(), text);
    }
}

#[tokio::test]
async fn what_a_broken_part_might_have_evaluated_is_not_refused() {
    let dangling = json!({ "$ref": "#/$defs/missing" });
    let list = json!({ "allOf": [dangling], "unevaluatedItems": false });
    let date = json!({ "format": "date" });
    for (schema, is_accepted) in [
        (
            json!({ "allOf": [dangling], "unevaluatedProperties": false }),
            true,
        ),
        (
            json!({ "$ref": "#/$defs/missing", "unevaluatedProperties": false }),
            true,
        ),
        (json!({ "properties": { "a": list } }), true),
        (
            json!({ "properties": { "b": dangling, "c": date }, "unevaluatedProperties": false }),
            false,
        ),
    ] {
        let runtime = Runtime::builder().tool(tool("t", "", schema.clone()));
        let session = runtime.build().unwrap().session();
        let report = session.exec("await tools.t({a: [1]})").await;
        assert_eq!(
            !report.is_error(),
            is_accepted,
            "{schema}: {}",
            report.text()
        );
    }
}

#[tokio::test]
async fn the_advice_for_an_unknown_tool_can_be_followed_in_a_script() {
    let session = Runtime::builder().build().unwrap().session();
    let report = session.exec("await tools.xyzzy()").await;
    assert_has(
        report.text(),
        &["Find one with tools.tool_search({query})."],
    );
}
