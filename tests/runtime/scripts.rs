//! The forms that scripts come in, what they print, and their errors.

use toolscript::{Ending, Isolation};

use crate::rig::{Rig, assert_has};

both! {
    async fn every_form_of_script_runs(rig) {
        let session = rig.session();
        for source in [
            "return 'ok'",
            "'ok'",
            "if (false) 1; else 2\n;'o' + 'k' // done",
            "f(); function f() { return 'ok' }",
            "Promise.resolve('ok')",
            "() => 'ok';",
            "function () { return 'ok' }",
            "const main = async () => 'ok'",
            "const word = 'ok'; export default async () => word",
            "export default function main() { text('ok') }\nmain()",
            "\u{feff}```ts\r\n// @exec: {\"max_output_tokens\": 9}\r\nconst s: string = 'ok';\r\ns\r\n```\r\n",
            "#!/usr/bin/env node\ntext('ok')",
            "enum E { A = 'ok' } class C<T> { constructor(readonly v: T) {} } new C<E>(E.A).v satisfies string",
            "with ({ exit: 'ok' }) { sloppy = exit } let tools, inputs; sloppy",
            "const f = 1, T = 2; f < T > (0) ? 'ok' : 'TypeScript'",
        ] {
            assert_eq!(session.exec(source).await.text(), "ok", "{source}");
        }
    }

    async fn locale_compare_gives_one_order_however_it_is_called(rig) {
        let source = r#"
            const texts = ["", "a", "A", "b", "ä", "a\u0308", "a b", "a-b", "a10", "a9", "\0", "\ud800", "\ufffd", "😀", "x".repeat(600) + "y"];
            const { compare } = new Intl.Collator();
            const differ = (a, b) => a.localeCompare(b) !== compare(a, b) || a.localeCompare(b, "en") !== compare(a, b);
            text(texts.filter(a => texts.some(b => differ(a, b))));
            const options = { numeric: true };
            text("a9".localeCompare("a10", undefined, options));
            options.numeric = false;
            text("a9".localeCompare("a10", undefined, options), "a".localeCompare("B"), "1".localeCompare(1));
            text("".localeCompare.name, "".localeCompare.length);"#;
        assert_eq!(rig.session().exec(source).await.text(), "[]\n-1\n1 -1 0\nlocaleCompare 1");
    }

    async fn every_kind_of_value_prints_readably(rig) {
        let session = rig.session();
        for (value, printed) in [
            ("undefined, null, -1.5, 7n, Symbol('s')", "undefined null -1.5 7 Symbol(s)"),
            ("{a: undefined, b: [NaN, new Date(0)], f() {}}", r#"{"b":[NaN,"1970-01-01T00:00:00.000Z"],"f":[Function f]}"#),
            ("new Map([['k', new Set([1])]]), /a/g, new Uint8Array(2)", r#"Map(1)[["k",Set(1)[1]]] /a/g Uint8Array(2)[0,0]"#),
            ("new RangeError('far', {cause: 1})", r#"RangeError: far {"cause":1}"#),
            ("(a => (a.a = a))({}), (s => [s, s])([])", r#"{"a":[Circular]} [[],[]]"#),
            ("'\\0\\ud800'", "\0\u{fffd}"),
        ] {
            assert_eq!(session.exec(format!("console.log({value})")).await.text(), printed);
        }
        assert_has(session.exec("text([tools.echo()])").await.text(), &["await"]);
        assert_has(session.exec("let a = ['x'.repeat(1e5)]; for (let n = 0; n < 60; n++) a = [a, a]; a").await.text(), &["too large"]);
    }

    async fn an_error_points_into_the_text_as_sent(rig) {
        let session = rig.session();
        for (source, line, excerpt) in [
            ("```js\r\n\r\nconst é = null; é.x\r\n```", 3, "const é = null; é.x"),
            ("interface A {\n  a: 1\n}\nenum B { b }\nconst a = null as A;\n  a.a", 6, "a.a"),
            ("const p = tools.step({fail: true});\nawait 0;\nawait p", 1, "const p = tools.step({fail: true});"),
            ("let a;\nlet a;", 2, "let a;"),
            ("text(1);\nif (1) {\n  text(2", 3, "text(2"),
            ("\nnew URL('nope')", 2, "new URL('nope')"),
        ] {
            let report = session.exec(source).await;
            let Ending::Failed(failure) = report.ending() else { panic!("{source}") };
            let position = failure.position.as_ref().unwrap();
            assert_eq!((position.line, position.excerpt.as_str()), (line, excerpt), "{source}");
        }
        let long = session.exec(format!("{}const a = ;{}", "1;".repeat(5000), "2;".repeat(5000))).await;
        assert_has(long.text(), &["column 10011: …", "const a = ;2;"]);
        assert!(long.text().len() < 400);
        assert_eq!(session.exec("\ntry { tools.nope } catch (e) { text(e.stack.split('\\n').slice(1)) }").await.text(), r#"["    at <anonymous> (line 2)"]"#);
    }

    async fn asking_whether_a_tool_exists_does_not_throw(rig) {
        let script = "if (tools.nope) throw 1;
            text(typeof tools.nope, typeof tools['echo'], !tools.nope, tools.nope ? 1 : 2, (tools.nope ?? tools.echo) === tools.echo);
            { const tools = {own: 3}; text(tools.own || 0) }
            tools.nope || tools.ecoh";
        let report = rig.session().exec(script).await;
        assert_eq!(report.output(), "undefined function true 2 true\n3");
        assert_has(report.text(), &["Did you mean tools.echo?"]);
    }

    async fn common_mistakes_get_hints(rig) {
        let session = rig.session();
        for (source, hint) in [
            ("ls -la", "not shell"),
            ("await fetch('x')", "no network"),
            ("await import('fs')", "no modules"),
            ("`echo ${HOME}`", "inputs"),
            ("tools.echo({}).rows.length", "await"),
            ("await step({})", "members of `tools`"),
            ("tools.updateGoal()", "tools.update_goal"),
            ("tools.ask_user_question()", "call it directly"),
        ] {
            assert_has(session.exec(source).await.text(), &[hint]);
        }
    }

    async fn web_globals_and_locale_methods_answer_as_node_does_or_refuse(rig) {
        let session = rig.session();
        for (source, expected) in [
            ("const u = new URL('//EX.test:443/a/../b c', 'https://x'); u.searchParams.set('q', 'é&'); u.href", "https://ex.test/b%20c?q=%C3%A9%26"),
            ("new TextDecoder().decode(new TextEncoder().encode('\\ufeff🙂')) + atob('aGk=')", "🙂hi"),
            ("const m = new Map(); m.set(1, m); const c = structuredClone(m); c.get(1) === c && c !== m", "true"),
            ("['Z', 'ä', 'a10', 'a9'].sort(new Intl.Collator('en', {numeric: true}).compare).join()", "ä,a9,a10,Z"),
            ("(-1234.005).toLocaleString('en-US', {style: 'currency', currency: 'EUR'})", "-€1,234.01"),
            ("new Date(1e12).toLocaleDateString('en-US', {dateStyle: 'full', timeZone: 'America/New_York'})", "Saturday, September 8, 2001"),
            ("try { (1).toLocaleString('hi-IN') } catch (e) { text(e.message.includes('hi-IN')) }", "true"),
        ] {
            assert_eq!(session.exec(source).await.text(), expected);
        }
    }
}

#[tokio::test]
async fn the_pragma_is_read_inside_a_fence_of_tildes() {
    let session = Rig::new(Isolation::Process).session();
    let source = "~~~js\n// @exec: {\"max_output_tokens\": 50}\ntext('x'.repeat(1000))\n~~~";
    assert_has(session.exec(source).await.text(), &["characters cut"]);
}

#[tokio::test]
async fn a_fence_of_tildes_gets_the_same_hints_as_one_of_backticks() {
    let session = Rig::new(Isolation::Process).session();
    for (source, hint) in [
        ("~~~python\nx = [n for n in y]\n~~~", "not Python"),
        ("~~~\ngit log -n 1\n~~~", "not shell text"),
        ("Here it is:\n~~~js\ntext(1)\n~~~", "no text around it"),
    ] {
        assert_has(session.exec(source).await.text(), &[hint]);
    }
}
