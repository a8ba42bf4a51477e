use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Location;
use crate::json::json;

const URI: Syntax = Syntax::Uri { is_encoded: true };

fn resolve_in(document: Value, text: &str, syntax: Syntax) -> Result<Value, Unresolved> {
    let object = json!({ "it": text });
    let template =
        Template::compile(object.as_object().unwrap(), &Location::default(), &|_| syntax, &mut |_, _, _| {});
    template.resolve(&mut &document).map(|(resolved, _)| resolved.value()["it"].clone())
}

fn resolve(text: &str) -> Value {
    let document = json!({
        "n": 7, "key": "b", "trap": "${n}", "my-task": {"odd.key": true, "1": "first"}, "o": {"a": 1, "b": [1, 2]},
        "rows": [{"n": 1, "tag": "a"}, {"n": 2.5, "tag": "b", "x-y": 0}, {"n": 3, "tag": "ab"}],
    });
    resolve_in(document, text, Syntax::Plain).unwrap()
}

#[test]
fn strings() {
    for (text, expected) in [
        ("${n}", json!(7)),
        ("${ o }", json!({"a": 1, "b": [1, 2]})),
        ("n=${n}, ${missing} ${o}", json!(r#"n=7, null {"a":1,"b":[1,2]}"#)),
        ("${missing.deeper}", json!(null)),
        ("${o[}", json!(null)),
        ("${ }", json!("")),
        ("$${n} ${n}", json!("${n} 7")),
        ("${n", json!("${n")),
        ("${o.${key}}", json!([1, 2])),
        ("${trap} ${trap}", json!("${n} ${n}")),
    ] {
        assert_eq!(resolve(text), expected, "{text}");
    }
}

#[test]
fn paths() {
    for (path, expected) in [
        ("my-task['odd.key']", json!(true)),
        ("my-task.1", json!("first")),
        ("rows[-1].n", json!(3)),
        ("rows[9]", json!(null)),
        ("rows[1:].tag", json!(["b", "ab"])),
        ("rows[:-2].tag", json!(["a"])),
        ("rows[0, 2].n", json!([1, 3])),
        ("rows[*].missing", json!([])),
        ("o.*", json!([1, [1, 2]])),
        ("rows..tag", json!(["a", "b", "ab"])),
        ("rows.length()", json!(3)),
        ("rows[*].n.sum()", json!(6.5)),
        ("o.b.max()", json!(2)),
        ("o.keys()", json!(["a", "b"])),
        ("rows[?(@.n > 1)].tag", json!(["b", "ab"])),
        ("rows..[?(@.n > 1)].tag", json!(["b", "ab"])),
        ("rows[?(@.n==1.0 || @.tag == 'b' && !(@.n < 2))].n", json!([1, 2.5])),
        ("rows[?(@.x-y)].n", json!([2.5])),
        ("rows[?(@.tag in ['a', \"ab\"])].n", json!([1, 3])),
        ("rows[?(@.tag =~ /A.?/i)].length()", json!(2)),
        ("o.b[?(@ != 1)]", json!([2])),
    ] {
        assert_eq!(resolve(&format!("${{{path}}}")), expected, "{path}");
    }
}

#[test]
fn a_value_in_a_script_is_data() {
    let script =
        |text| resolve_in(json!({"s": "a'b", "n": -1, "o": {"k": ["x"]}}), text, Syntax::Script).unwrap();
    assert_eq!(
        script("f(${s}, '${s}', 2-${n}, ${o})"),
        r#"f("a\u0027b", 'a\u0027b', 2-(-1), ({"k":["x"]}))"#
    );
    assert_eq!(script("// it's\n/'/.test(${n}) /* ' */ + ${n}"), "// it's\n/'/.test((-1)) /* ' */ + (-1)");
    assert_eq!(script("`${s} $${f(${s})}`"), r#"`a\u0027b ${f("a\u0027b")}`"#);
    assert_eq!(script("${s}"), "a'b");
}

#[test]
fn a_value_in_a_query_is_one_value() {
    let document = json!({"base": "http://h/a", "q": "x&admin=1 #", "more": "p=1&r=2"});
    let uri = resolve_in(document, "${base}/b=c?q=${q}&${more}", URI).unwrap();
    assert_eq!(uri, "http://h/a/b=c?q=x%26admin%3D1%20%23&p=1&r=2");
}

#[test]
fn a_resolution_stops_at_the_limits() {
    let big = resolve_in(json!({"mib": "x".repeat(1 << 20)}), &"${mib}".repeat(100_000), Syntax::Plain);
    assert!(matches!(big, Err(Unresolved::TooLarge(TooLarge::Bytes))));
    let deep = (0..100).fold(json!(0), |inner, _| json!([inner]));
    let search = resolve_in(json!({ "d": deep }), &format!("${{d{}}}", "..*".repeat(30)), Syntax::Plain);
    assert!(matches!(search, Err(Unresolved::TooLarge(TooLarge::Work))));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn any_path_resolves_to_something(path in r"(rows|o|n|é|\.|\.\.|\[|\]|\(|\)|\?|@|'|\*|-1|0|:|,|==|=~|/|!|\\|\$\{|\}| ){0,12}") {
        let text = format!("<${{{path}}}>");
        prop_assert!(resolve(&text).as_str().is_some_and(|text| text.starts_with('<')));
    }
}

#[test]
fn a_quote_in_a_regular_expression_opens_no_string() {
    for code in [
        "[].some(v => /'/.test(v))",
        "'a'.replace(/[/']/g, '')",
        "(() => { return /'/ })()",
        "a.in / 2 + i++ / 2",
    ] {
        let resolved =
            resolve_in(json!({ "s": "Ada" }), &format!("{code} + ${{s}} + '${{s}}'"), Syntax::Script);
        assert_eq!(resolved.unwrap(), format!(r#"{code} + "Ada" + 'Ada'"#));
    }
}

#[test]
fn the_largest_number_is_one_of_the_list() {
    let document = json!({ "ids": [1_234_567_890_123_456_789_u64, 1_234_567_890_123_456_788_u64, "x"] });
    assert_eq!(resolve_in(document, "${ids.max()}", Syntax::Plain).unwrap(), 1_234_567_890_123_456_789_u64);
}
