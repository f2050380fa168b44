//! Values between tools and scripts.

use proptest::prelude::*;
use serde_json::{Value, json};
use toolscript::{Output, Tool};

use crate::rig::{assert_has, samples};

fn any_json() -> impl Strategy<Value = Value> {
    // JSON does not tell 1.0 from 1, and JavaScript puts keys that are indices first.
    let float = any::<f64>().prop_filter("whole", |n| {
        n.is_finite() && (n.fract() != 0.0 || n.abs() >= 1e21)
    });
    let key = prop_oneof![
        ".{0,5}[a-zé]",
        "__proto__|toJSON|constructor|then|length|Ã©|é|"
    ];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Value::from(n >> shift)),
        any::<u64>().prop_map(Value::from),
        float.prop_map(Value::from),
        prop::collection::vec(any::<char>(), 0..12)
            .prop_map(|chars| String::from_iter(chars).into()),
    ];
    leaf.prop_recursive(5, 60, 8, move |inner| {
        let members = prop::collection::vec((key.clone(), inner.clone()), 0..8);
        prop_oneof![
            prop::collection::vec(inner, 0..8).prop_map(Value::from),
            members.prop_map(Value::from_iter)
        ]
    })
}

both! {
    async fn any_json_goes_from_tool_to_script_to_tool_unchanged(rig) {
        let values = samples(any_json(), 500);
        let (given, expected) = (values.clone(), values.clone());
        let give = Tool::raw("give", "", json!({}), move |args, _| {
            std::future::ready(Ok(Output::new(given[args["n"].as_u64().unwrap() as usize].clone())))
        });
        let take = Tool::raw("take", "", json!({}), move |args, _| {
            let (got, expected) = (args["value"].to_string(), expected[args["n"].as_u64().unwrap() as usize].to_string());
            std::future::ready(if got == expected { Ok(Output::new(1)) } else { Err(format!("{got} for {expected}").into()) })
        });
        let session = rig.builder().tools([give, take]).build().unwrap().session();
        let source = "let same = 0;
            for (let n = 0; n < 500; n++) for (const value of [await tools.give({n}), inputs.values[n]]) same += await tools.take({n, value});
            same";
        assert_eq!(session.call("exec", json!({ "source": source, "inputs": { "values": values } })).await.text(), "1000");
    }

    async fn only_integers_that_a_number_would_change_are_bigints(rig) {
        let args = json!({ "source": "inputs.n.map(n => typeof n).join()", "inputs": { "n": [1u64 << 53, (1u64 << 53) + 1, 10u64.pow(18), i64::MIN] } });
        assert_eq!(rig.session().call("exec", args).await.text(), "number,bigint,number,bigint");
    }

    async fn json_text_arrives_even_where_serde_refuses_it_and_other_text_is_a_failure(rig) {
        let raw = Tool::raw("raw", "", json!({}), |args, _| async move { Ok(Output::json(args["text"].as_str().unwrap())) });
        let session = rig.builder().tool(raw).build().unwrap().session();
        let report = session.exec(r#"tools.raw({text: '["a\\ud83d", 9007199254740993]'})"#).await;
        assert_eq!(report.text(), "[\"a\u{fffd}\",9007199254740993]");
        assert_has(session.exec("tools.raw({text: '[1,'})").await.text(), &["ToolError: the tool ran", "line 1"]);
    }

    async fn what_json_cannot_hold_is_refused_with_its_path(rig) {
        let session = rig.session();
        for (value, why) in [
            ("-Infinity", "-Infinity"),
            ("Promise.resolve()", "a promise"),
            ("(a => (a.push(a), a))([])", "a cycle"),
            ("new Set([1])", "Set(1)"),
            ("2n ** 64n", "64 bits"),
        ] {
            let report = session.exec(format!("tools.step({{a: [0, {value}]}})")).await;
            assert_has(report.text(), &["value.a[1]", why, "invalid_arguments"]);
        }
        assert_eq!(rig.log(), "");
    }

    async fn an_mcp_result_has_output_and_json_that_do_not_print(rig) {
        let mcp = Tool::raw("mcp", "", json!({}), |_, _| async {
            Ok(Output::mcp(vec![json!({ "type": "text", "text": "[18446744073709551615," }), json!({ "type": "text", "text": "1]" })], None))
        });
        let session = rig.builder().tool(mcp).build().unwrap().session();
        let report = session.exec("const r = await tools.mcp(); [Object.keys(r), r.json(), r.output.length]").await;
        assert_eq!(report.text(), r#"[["content"],[18446744073709551615,1],25]"#);
    }

    async fn changed_built_ins_do_not_disturb_the_host_s_messages(rig) {
        let script = "Object.defineProperty(Object.prototype, 'a', { set() { throw 1 } });
            Object.prototype.get = Promise.prototype.catch = Object.keys = Map.prototype.forEach = Function.prototype.call = null;
            text(await tools.echo({a: [1]}), new Map([[1, 2]]));
            try { await tools.step({fail: true}) } catch (error) { text(error.kind) }";
        assert_eq!(rig.session().exec(script).await.text(), "{\"a\":[1]} Map(1)[[1,2]]\nfailed");
    }
}
