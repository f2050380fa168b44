//! The check before a script's first write, and arguments that a tool does not have.

use serde_json::{Value, json};
use toolscript::{Approval, Ending, FailureKind, Isolation, Output, Session, Tool};

use crate::rig::{Rig, assert_has, failure};

fn echo(name: &str, schema: Value) -> Tool {
    Tool::raw(name, "", schema, |args, _| async { Ok(Output::new(args)) })
}

fn session(rig: &Rig) -> Session {
    let line = json!({ "type": "object", "properties": { "sku": { "type": "string" } }, "required": ["sku"] });
    let invoice = json!({
        "type": "object",
        "properties": {
            "customer": { "type": "string" },
            "cents": { "type": "integer", "minimum": 50 },
            "currency": { "enum": ["eur", "usd"] },
            "lines": { "type": "array", "items": line, "uniqueItems": true },
            "note": { "anyOf": [line, { "type": "null" }] },
        },
        "required": ["customer"],
    });
    let branching = json!({
        "properties": { "kind": {}, "size": {} },
        "if": { "properties": { "kind": { "const": "box" } } }, "else": { "required": ["size"] },
    });
    rig.builder()
        .tools([echo("invoice", invoice), echo("branching", branching)])
        .build()
        .unwrap()
        .session()
}

#[tokio::test]
async fn what_can_only_fail_is_found_before_the_first_write() {
    let rig = Rig::new(Isolation::Process);
    let session = session(&rig);
    for (mistake, why) in [
        (
            "await tools.invoise({customer: 'c'})",
            "Did you mean tools.invoice?",
        ),
        ("await tools['ask_user_question']()", "call it directly"),
        ("[1].map(tools.nope)", "no tool named"),
        ("await tools.invoice()", "\"customer\" is a required"),
        ("await tools.invoice(5)", "expected an object"),
        (
            "await tools.invoice({cents: inputs.n})",
            "\"customer\" is a required",
        ),
        ("await tools.invoice({...inputs, cents: -1})", "args.cents"),
        (
            "await tools.invoice({customer: inputs.c, currency: `yen`})",
            "eur",
        ),
        (
            "await tools.invoice({customer: [inputs.c]})",
            "args.customer",
        ),
        (
            "await tools.invoice({customer: 'c', lines: [{sku: inputs.s}, {}]})",
            "args.lines[1]",
        ),
        (
            "const n = 99; await tools.invoice({customer: inputs.c, cent: n})",
            "Did you mean cents?",
        ),
        ("tools.invoice({customer: 1})", "args.customer"),
        (
            "try { text(1) } catch {} await Promise.all([1].map(n => tools.invoice({cents: n})))",
            "required",
        ),
        (
            "try { text(1) } catch {} const p = tools.invoice({}).then(r => r); await p",
            "required",
        ),
        (
            "try { text(1) } catch { await tools.rollback() }",
            "rollback",
        ),
        (
            "if (inputs.n) for (const n of [1]) text(totl)",
            "totl is not defined",
        ),
        (
            "async function bill() { return helper() } const helper = () => tools.nope(); await bill()",
            "nope",
        ),
        (
            "const DRY = false; if (DRY) text(1); else await tools.nope()",
            "nope",
        ),
        ("const DRY = false; if (!DRY) await tools.nope()", "nope"),
        ("try { await tools.nope() } finally { text(1) }", "nope"),
        ("totl += 1", "totl is not defined"),
        ("{ const inner = 1 } text(inner)", "inner is not defined"),
        ("const fs = require('fs')", "no modules"),
        ("await invoice({customer: 'c'})", "members of `tools`"),
        ("const n: number = totl as number", "totl is not defined"),
    ] {
        let report = session
            .exec(format!(
                "await tools.read(); await tools.write();\n{mistake}"
            ))
            .await;
        assert_eq!(
            (failure(&report), rig.take_log().as_str()),
            (FailureKind::Check, "+read -read"),
            "{mistake}"
        );
        assert_has(report.text(), &["a mistake", "line 2", why]);
    }
    for script in [
        "async () => { await tools.write(); totl }",
        "export default async function () { await tools.write(); totl }",
    ] {
        assert_eq!(
            failure(&session.exec(script).await),
            FailureKind::Check,
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_script_that_could_work_is_never_refused() {
    let session = session(&Rig::new(Isolation::Process));
    for sound in [
        // Guarded.
        "try { await tools.nope(); totl } catch {}",
        "try { totl } finally { return 1 }",
        "try { totl } finally { if (true) exit() }",
        "await tools.invoice({}).catch(() => 0)",
        "await tools.invoice({}).then(() => 0, () => 0)",
        "await Promise.allSettled([1].map(n => tools.invoice({cents: n})))",
        "await Promise.any([tools.invoice({}), 1])",
        "const p = tools.invoice({}); try { await p } catch {}",
        "const all = []; all.push(tools.invoice({})); await Promise.allSettled(all)",
        "async function risky() { await tools.nope() } await risky().catch(() => 0)",
        "const attempt = f => { try { f() } catch {} }; attempt(() => totl)",
        // Tested.
        "if (tools.nope) await tools.nope(); await tools.other?.()",
        "const has = 'nope' in tools; if (has) await tools.nope2()",
        "if (ALL_TOOLS.some(tool => tool.name.startsWith('gh_'))) await tools.gh_issue()",
        "const isNode = typeof process !== 'undefined'; if (isNode) require('fs')",
        "(() => { if (typeof window === 'undefined') return; document.title })()",
        "if (globalThis.Deno) Deno.exit()",
        "crypto.randomUUID ? crypto.randomUUID() : require('uuid')",
        "crypto?.randomUUID?.() ?? uuidv4()",
        "let isDeno = true; try { Deno } catch { isDeno = false } if (isDeno) Deno.exit()",
        // Never reached.
        "const DRY = true; if (DRY) text(1); else totl; if (!DRY) totl",
        "function unused() { totl } class A { m() { totl } } ({ m() { totl } })",
        "const DEBUG = false; if (DEBUG) dump(); false && dump(); true || dump()",
        "for (const a of []) totl; for (const a in null) totl",
        "function recurse() { recurse(); totl }",
        "const f = (a = totl) => a; f(1); null?.m(totl); clearTimeout(setTimeout(() => totl))",
        "return 1; totl",
        // Defined out of sight.
        "late = 1; globalThis.later = 2; Object.assign(globalThis, {latest: 3}); late + later + latest",
        "(function () { this.late = 1 })(); late",
        "(function (root) { root['l' + 'ate'] = 1 })(this); late",
        "with ({inside: 1}) inside",
        "eval('var la' + 'te = 1'); late",
        "{ function hoisted() {} } hoisted(); arguments.length",
        "tools.mine = () => 1; tools.mine(); tools.hasOwnProperty('a')",
        "Object.assign(tools, {mine() {}}); tools.mine()",
        "{ const tools = {nope() {}}; tools.nope() }",
        "interface Row { id: Id } enum E { A = 1, B = A } const row = {} as Row",
        // Computed.
        "const rest = {customer: 'c', cents: 99}; await tools.invoice({cents: 1, ...rest})",
        "await tools.invoice({['cus' + 'tomer']: 'c', cents: 1, cents: 1e2})",
        "await tools.invoice({customer: 'c', extra: undefined, other: inputs.missing, f: () => 1})",
        "const a = 'a', b = 'b'; await tools.invoice({customer: a, lines: [{sku: a}, {sku: b}], note: {sku: a}})",
        "await tools.invoice({toJSON: () => ({customer: 'c'})}); await tools.invoice(...[{customer: 'c'}]); await tools.invoice('c')",
        "const kind = 'box'; await tools.branching({kind})",
    ] {
        let report = session.exec(format!("await tools.write();\n{sound}")).await;
        assert_eq!(
            report.ending(),
            &Ending::Completed,
            "{sound}: {}",
            report.text()
        );
    }
}

#[tokio::test]
async fn one_report_lists_every_mistake_before_anyone_is_asked() {
    let rig = Rig::new(Isolation::Process);
    let session = session(&rig)
        .child()
        .approve(|_, _| async { Approval::Deny("asked".into()) })
        .build();
    let report = session.exec("await tools.write();\nawait tools.invoice({});\ntotl;\nawait tools.invoice({customer: 1})").await;
    let Ending::Failed(failure) = report.ending() else {
        panic!()
    };
    let lines: Vec<_> = failure
        .mistakes
        .iter()
        .map(|mistake| mistake.position.as_ref().unwrap().line)
        .collect();
    assert_eq!(
        (lines, report.text().matches("invoice(args").count()),
        (vec![2, 3, 4], 1)
    );
    assert_has(report.text(), &["3 mistakes", "1 not started"]);
}

#[tokio::test]
async fn a_script_that_makes_no_write_is_checked_only_when_the_host_asks() {
    let rig = Rig::new(Isolation::Process);
    let session = session(&rig);
    let script = "text(await tools.read()); if (inputs.more) await tools.nope()";
    assert_has(
        &session.check(script).await[0].message,
        &["no tool named \"nope\""],
    );
    assert_eq!(
        session.check("let a = ;").await[0].kind,
        FailureKind::Syntax
    );
    assert_eq!(
        (
            session
                .check("await tools.write(); for (;;) {}")
                .await
                .len(),
            rig.log().as_str()
        ),
        (0, "")
    );
    assert_eq!(session.exec(script).await.text(), "read");
}

#[tokio::test]
async fn a_large_script_is_checked_to_its_end_and_its_report_is_bounded() {
    let session = session(&Rig::new(Isolation::Process));
    let sound = "await tools.invoice({customer: 'c'});\n".repeat(3000);
    assert_eq!(
        session.check(format!("{sound}totl")).await[0]
            .position
            .as_ref()
            .unwrap()
            .line,
        3001
    );
    let chain: String = (0..2000)
        .map(|n| format!("function f{n}() {{ f{}() }}\n", n + 1))
        .collect();
    assert_has(
        &session.check(format!("f0();\n{chain}")).await[0].message,
        &["f2000 is not defined"],
    );
    assert_has(
        session
            .exec("await tools.invoice({});".repeat(3000))
            .await
            .text(),
        &["over 100 mistakes"],
    );
}

#[tokio::test]
async fn an_argument_that_the_tool_does_not_have_is_refused_unless_its_schema_is_open() {
    let count = json!({ "max_count": { "type": "integer" } });
    let other = json!({ "properties": { "limit": {} } });
    for (schema, is_refused) in [
        (json!({ "properties": count }), true),
        (json!({ "type": "object", "properties": {} }), true),
        (
            json!({ "$ref": "#/$defs/a", "$defs": { "a": { "properties": count } } }),
            true,
        ),
        (
            json!({ "allOf": [{ "properties": count }, { "description": "" }] }),
            true,
        ),
        (json!({ "type": "object" }), false),
        (
            json!({ "properties": count, "additionalProperties": true }),
            false,
        ),
        (
            json!({ "properties": count, "patternProperties": { "^x": {} } }),
            false,
        ),
        (json!({ "properties": count, "required": ["limit"] }), false),
        (json!({ "properties": count, "allOf": [other] }), false),
        (
            json!({ "oneOf": [{ "properties": count, "required": ["max_count"] }, other] }),
            false,
        ),
        (
            json!({ "anyOf": [{ "properties": count }, { "type": "object" }] }),
            false,
        ),
        (json!({ "properties": count, "$ref": "#/gone" }), false),
    ] {
        let log = echo("log", schema.clone()).read_only();
        let unchecked =
            echo("unchecked", schema.clone()).with_traits(|traits| traits.unvalidated = true);
        let session = Rig::new(Isolation::Thread)
            .builder()
            .tools([log, unchecked])
            .build()
            .unwrap()
            .session();
        let report = session.exec("text(await tools.unchecked({limit: 1}), await tools.log({limit: 1}).catch(e => e.kind))").await;
        let expected = if is_refused {
            r#"{"limit":1} invalid_arguments"#
        } else {
            r#"{"limit":1} {"limit":1}"#
        };
        assert_eq!(report.text(), expected, "{schema}");
    }
}

/// One snippet for each choice in `«a ¦ b»`.
fn expand(line: &str) -> Vec<String> {
    let Some((before, (choices, after))) = line
        .split_once('«')
        .and_then(|(before, rest)| Some((before, rest.split_once('»')?)))
    else {
        return vec![line.to_owned()];
    };
    choices
        .split('¦')
        .flat_map(|choice| expand(&format!("{before}{}{after}", choice.trim())))
        .collect()
}

#[tokio::test]
async fn no_snippet_that_works_has_a_finding() {
    let session = Rig::new(Isolation::Process).session();
    let mut checked = 0;
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/snippets")).unwrap()
    {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for snippet in text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .flat_map(expand)
        {
            let script = format!("await (async () => {snippet})()");
            if !session.check(&script).await.is_empty() {
                assert!(session.exec(&script).await.is_error(), "{snippet}");
            }
            checked += 1;
        }
    }
    assert!(checked > 1000, "{checked}");
}

#[tokio::test]
async fn what_tools_inherits_from_object_is_not_taken_for_a_tool() {
    let session = Rig::new(Isolation::Process).session();
    let names = "Object.getOwnPropertyNames(Object.prototype).join()";
    for name in session.exec(names).await.output().split(',') {
        let report = session
            .exec(format!("await tools.write(); void [tools.{name}]"))
            .await;
        assert_eq!(report.ending(), &Ending::Completed, "{}", report.text());
    }
}

#[tokio::test]
async fn a_script_s_own_method_may_not_call_its_callback() {
    let session = Rig::new(Isolation::Process).session();
    for rest in [
        "const db = {find(test) {}}; db.find(() => nope)",
        "const app = {db: {map: () => 0}}; app.db.map(() => nope)",
        "class Db { filter() {} }; new Db().filter(() => nope)",
        "const job = {}; job.finally = () => 0; job.finally(() => nope)",
    ] {
        let report = session.exec(format!("await tools.write(); {rest}")).await;
        assert_eq!(report.ending(), &Ending::Completed, "{}", report.text());
    }
    let source = "await tools.write({filter: 'open'}); [1].filter(() => nope)";
    assert_eq!(failure(&session.exec(source).await), FailureKind::Check);
}
