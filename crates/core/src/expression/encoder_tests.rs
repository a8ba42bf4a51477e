//! Values in URIs, request bodies and the queries of resume links.

use super::*;
use crate::Location;
use crate::json::json;

fn resolve_request(request: Value, document: &Value) -> Result<Value, String> {
    let get_syntax = |keys: &[&str]| match keys {
        [] => Syntax::HttpRequest { is_encoded: true },
        _ => Syntax::Plain,
    };
    let template =
        Template::compile(request.as_object().unwrap(), &Location::default(), &get_syntax, &mut |_, _, _| {});
    let (resolved, _) = template.resolve(&mut { document }).map_err(|error| error.to_string())?;
    Ok(resolved.value().clone())
}

fn resolve_uri(uri: &str, value: impl Into<Value>) -> Result<Value, String> {
    let document = json!({
        "v": value.into(), "base": "http://h.example", "api": "http://h.example/api", "search": "http://h.example/?q=", "dot": ".",
    });
    resolve_request(json!({ "uri": uri }), &document).map(|request| request["uri"].clone())
}

fn resolve_body(content_type: &str, body: &str, value: impl Into<Value>) -> Value {
    let request = json!({ "body": body, "uri": "http://h", "headers": { "content-type": "${type}" } });
    resolve_request(request, &json!({ "v": value.into(), "type": content_type })).unwrap()["body"].clone()
}

#[test]
fn a_value_in_a_uri_is_escaped_for_its_position() {
    for (uri, value, expected) in [
        ("http://h/u/${v}/p", "../admin/keys?all=1#", "http://h/u/..%2Fadmin%2Fkeys%3Fall%3D1%23/p"),
        ("http://h/u/${v}/p", r"%2e%2e\a;b", "http://h/u/%252e%252e%5Ca%3Bb/p"),
        ("http://h/u/${v}/p", "ada@example.com", "http://h/u/ada@example.com/p"),
        ("http://h/u/${v}?a=1", "7#", "http://h/u/7%23?a=1"),
        ("http://h/${v}", "a/b..c?d=../e&f=C#", "http://h/a/b..c?d=../e&f=C%23"),
        ("${v}/x", "http://u:p@h:81/api", "http://u:p@h:81/api/x"),
        ("${v}", "http://h/a?b=..#c", "http://h/a?b=..#c"),
        ("${base}${v}", "/a/b?c=1", "http://h.example/a/b?c=1"),
        ("${base}${v}?c=1", "/a/b?", "http://h.example/a/b%3F?c=1"),
        ("${api}${v}?c=1", "/a/b", "http://h.example/api/a/b?c=1"),
        ("${search}${v}", "a&b", "http://h.example/?q=a%26b"),
        ("${search}&r=${v}", "a&b", "http://h.example/?q=&r=a%26b"),
        ("http://h/?${v}=1", "a=2&b", "http://h/?a%3D2%26b=1"),
        ("http://h/?${v}&z=1", "a=2&b=#", "http://h/?a=2&b=%23&z=1"),
        ("http://h/?next=/a?${v}", "b&c", "http://h/?next=/a?b%26c"),
        ("https://${v}.example.com/x", "eu.acme", "https://eu.acme.example.com/x"),
        ("https://${v}/x", "h.example:8443/api", "https://h.example:8443/api/x"),
        ("https://${v}:81/x", "[::1]", "https://[::1]:81/x"),
        ("https://h:${v}/x", "81", "https://h:81/x"),
        ("https://node${v}:81/x", "3", "https://node3:81/x"),
        ("https://api.${v}/x", "example.org", "https://api.example.org/x"),
        ("https://u:${v}@h/x", "p@/#", "https://u:p%40%2F%23@h/x"),
        ("${v}://h/x", "https", "https://h/x"),
    ] {
        assert_eq!(resolve_uri(uri, value), Ok(json!(expected)), "{uri}");
    }
}

#[test]
fn a_value_that_would_redirect_the_request_is_rejected() {
    let parent_paths =
        ["../a", "a/%2e%2E/b", "a/.%2e", r"a\..\b", "a/.\t./b", "..%2fa", "%252e%252e/a", "..;/a", ".. "];
    let other_hosts =
        ["other.example/", "other.example#", "other.example?", r"other.example\", "a@b", "a:1", "a%2e"];
    let host_suffixes = [".other.example/", "@other.example/", ":81/", "pany/", "1"];
    for (uri, values) in [
        ("http://h/u/${v}/p", &["..", ".", ""][..]),
        ("http://h/u/${dot}${v}/p", &[".", ""]),
        ("http://h/u/.${v}", &["./a"]),
        ("http://h/u/${v}", &parent_paths),
        ("http://h/u-${v}/p", &["/../a"]),
        ("${v}", &["http://h/u/../a"]),
        ("${v}/x", &["http://h/u/..", "http://h/a#", "http://h/a?"]),
        ("https://${v}.example.com/x", &other_hosts),
        ("https://api-${v}.example.com/x", &other_hosts),
        ("https://${v}${dot}example.com/x", &other_hosts),
        ("https://example.com${v}", &host_suffixes),
        ("https://example.com${v}/x", &host_suffixes),
        ("${base}${v}", &host_suffixes),
        ("https://example.com:81${v}", &host_suffixes),
        ("https://example.com:${v}/x", &["1@other.example", ""]),
        ("https://${v}:81/x", &["h/", "h:82"]),
        ("https://${v}/x", &["", "h#", "h?", "a@h"]),
        ("${v}://example.com/x", &["http://other.example/"]),
    ] {
        for value in values {
            let result = resolve_uri(uri, *value);
            assert!(
                result.as_ref().is_err_and(|error| error.contains("`${v}`")),
                "{uri} with {value}: {result:?}"
            );
        }
    }
}

#[test]
fn a_missing_value_in_an_address_is_an_error() {
    for uri in ["https://${v}/x", "${v}/x", "http://h/${v}", "http://h/${v}/x", "http://h:${v}"] {
        assert!(resolve_uri(uri, Value::Null).is_err_and(|error| error.contains("`${v}`")), "{uri}");
    }
    assert_eq!(resolve_uri("http://h/?cursor=${v}", Value::Null), Ok(json!("http://h/?cursor=null")));
    for request in [
        json!({ "uri": "http://h/?key=${workflow.env.KEY}" }),
        json!({ "uri": "http://h", "headers": { "Authorization": "Bearer ${workflow.env.KEY}" } }),
        json!({ "uri": "http://${workflow.env.KEY}/", "encode": false }),
    ] {
        assert!(resolve_request(request, &json!({})).is_err_and(|error| error.contains("workflow.env.KEY")));
    }
}

#[test]
fn a_value_in_a_text_body_is_escaped_for_the_content_type() {
    let form = "Application/X-WWW-Form-Urlencoded; charset=utf-8";
    for (content_type, body, value, expected) in [
        (form, "user=${v}&${v}=1", json!("ada+r&d"), "user=ada%2Br%26d&ada%2Br%26d=1"),
        ("application/json", r#"{"a\"": "<${v}>"}"#, json!("\",\n\\"), r#"{"a\"": "<\",\n\\>"}"#),
        ("application/ld+json", r#"{"a": ${v}}"#, json!(r#"1,"admin":true"#), r#"{"a": "1,\"admin\":true"}"#),
        ("application/json", r#"[${v}, "${v}"]"#, json!({ "k": 1 }), r#"[{"k":1}, "{\"k\":1}"]"#),
        ("application/json", "[${v}]", json!("5"), "[5]"),
        ("application/json", "Hello ${v}", json!("\"Ada\""), "Hello \"Ada\""),
        ("text/xml", "<a b='${v}'/>", json!("'<&>\""), "<a b='&#39;&lt;&amp;&gt;&quot;'/>"),
        (
            "application/soap+xml",
            "<![CDATA[${v}]]>${v}",
            json!("&]]>"),
            "<![CDATA[&]]]]><![CDATA[>]]>&amp;]]&gt;",
        ),
        ("text/plain", "a=${v}", json!("<&\""), "a=<&\""),
        (form, "${v}", json!("a=1&b=2"), "a=1&b=2"),
    ] {
        assert_eq!(resolve_body(content_type, body, value), expected, "{body}");
    }
}

#[test]
fn encode_false_writes_values_as_they_are() {
    let request = json!({ "uri": "http://h/${v}/p?q=${v}", "body": "{\"a\": \"${v}\"}", "encode": false });
    let resolved = resolve_request(request, &json!({ "v": "../\"" })).unwrap();
    assert_eq!([&resolved["uri"], &resolved["body"]], ["http://h/../\"/p?q=../\"", "{\"a\": \"../\"\"}"]);
}

#[test]
fn a_value_in_the_query_of_a_link_is_percent_encoded() {
    let link = format!("https://flows.example/resume/{}.0.1.{}", crate::RunId::new(1, 1), "a".repeat(32));
    let document = json!({ "link": link, "v": "R&D+", "other": "https://example.com" });
    let resolve = |text: &str| {
        let request = json!({ "uri": "http://h", "contentType": "application/x-www-form-urlencoded", "body": text, "text": text });
        resolve_request(request, &document).unwrap()
    };
    for (text, expected) in [
        ("${link}?by=${v}&team=${v}", format!("{link}?by=R%26D%2B&team=R%26D%2B")),
        (
            "<a href=\"${link}?a=1&amp;b=${v}\">${v}</a>",
            format!("<a href=\"{link}?a=1&amp;b=R%26D%2B\">R&D+</a>"),
        ),
        ("Open ${link}?by=${v} for x=${v}", format!("Open {link}?by=R%26D%2B for x=R&D+")),
        ("${other}?by=${v}", "https://example.com?by=R&D+".to_owned()),
    ] {
        assert_eq!(resolve(text)["text"], expected);
    }
    let body = resolve("link=${link}?by=${v}&team=${v}")["body"].as_str().unwrap().to_owned();
    let fields: Vec<_> =
        form_urlencoded::parse(body.as_bytes()).map(|(_, value)| value.into_owned()).collect();
    assert_eq!(fields, [format!("{link}?by=R%26D%2B"), "R&D+".to_owned()]);
}
