//! JavaScript in a sandbox: a fresh interpreter each time, with no I/O, and limits on time and memory.

use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use fermata_core::json::{self, TooLarge, Value};
use fermata_core::{Script, ScriptError, limits};
use fermata_time::{Moment, Place, Zone, parse_until};
use rquickjs::context::EvalOptions;
use rquickjs::{CatchResultExt, CaughtError, Coerced, Context, Ctx, Function, Runtime};

/// Of the processor's, so that a script is not failed for what runs beside it.
pub(super) const MOST_TIME: Duration = Duration::from_secs(4);
pub(super) const MOST_MEMORY_BYTES: usize = 64 << 20;

/// The memory of a first attempt. Nearly every script fits, and so needs no share of the memory for large scripts.
const FIRST_ATTEMPT_MEMORY_BYTES: usize = 12 << 20;

/// Only a script with one of these words can go on after it has run out of memory.
const ERROR_HANDLING_WORDS: [&str; 5] = ["try", "async", "Promise", "eval", "Function"];

/// Well inside the 2 MiB that a thread has.
const MOST_STACK_BYTES: usize = 1 << 20;

/// Maximum length of an error. The core redacts secrets from it and then truncates it further.
pub(super) const MAX_ERROR_CHARS: usize = 64 << 10;

/// Makes `Date` follow the store's clock, which may be virtual or on another machine, and read the timestamps that
/// WAIT reads. ECMAScript's own format, and text that `parseTimestamp` rejects, are left to the interpreter.
const INSTALL_DATE: &str = r"(now, parseTimestamp) => {
    const Host = Date, hostNow = Date.now, hostParse = Date.parse;
    const standard = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/;
    Host.parse = value => {
        const text = `${value}`;
        return (standard.test(text) ? undefined : parseTimestamp(text.toWellFormed())) ?? hostParse(text);
    };
    const parse = Host.parse;
    const toArguments = given =>
        given.length === 0 ? [Host.now()] : given.length === 1 && typeof given[0] === 'string' ? [parse(given[0])] : given;
    let offset;
    Host.now = () => { const host = hostNow(); return host + (offset ??= now - host); };
    globalThis.Date = new Proxy(Host, {
        __proto__: null,
        construct: (_, given, target) => Reflect.construct(Host, toArguments(given), target),
        apply: () => new Host(Host.now()).toString(),
    });
}";

/// The interpreter's errors quote a token of the text, which may be a fragment of a secret and so escape redaction.
const INSTALL_JSON_PARSE: &str = "{
    const hostParse = JSON.parse;
    JSON.parse = function parse(text, reviver) {
        try {
            return hostParse(text, reviver);
        } catch (error) {
            if (error instanceof SyntaxError && /^unexpected token/i.test(error.message)) {
                throw new SyntaxError('Unexpected token: the argument of JSON.parse is not valid JSON');
            }
            throw error;
        }
    };
}";

/// Scripts written for Conductor treat lists, objects and strings as Java's. Each method is added, to these types,
/// only if the script seems to call it, so that `$.size` is otherwise as undefined as it should be.
const JAVA_METHODS: [(&str, &str, &str); 14] = [
    ("get", "Object", "function (key) { return this[key] ?? null; }"),
    ("getOrDefault", "Object", "function (key, other) { return this[key] ?? other; }"),
    ("put", "Object", "function (key, value) { const old = this[key]; this[key] = value; return old; }"),
    ("size", "Object", "function () { return Object.keys(this).length; }"),
    ("size", "Array", "function () { return this.length; }"),
    ("isEmpty", "Object", "function () { return Object.keys(this).length === 0; }"),
    ("containsKey", "Object", "function (key) { return Object.hasOwn(this, key); }"),
    ("keySet", "Object", "function () { return Object.keys(this); }"),
    ("equals", "Object", "function (other) { return JSON.stringify(this) === JSON.stringify(other); }"),
    ("add", "Array", "function (item) { this.push(item); return true; }"),
    ("contains", "Array", "Array.prototype.includes"),
    ("contains", "String", "String.prototype.includes"),
    (
        "equalsIgnoreCase",
        "String",
        "function (other) { return this.toLowerCase() === other?.toLowerCase(); }",
    ),
    ("toArray", "Array", "Array.prototype.slice"),
];

pub(super) fn evaluate(script: &Script, now: Moment) -> Result<Value, ScriptError> {
    evaluate_within(script, now, MOST_MEMORY_BYTES)
}

/// The result of [`evaluate`], or `None` if that may depend on having more memory. A script has no side effects, so it
/// can be run again.
pub(super) fn evaluate_in_small_memory(script: &Script, now: Moment) -> Option<Result<Value, ScriptError>> {
    let mut words = script.source.split(|character: char| !character.is_alphanumeric());
    if words.any(|word| ERROR_HANDLING_WORDS.contains(&word)) {
        return None;
    }
    // Running out of memory can surface as any error.
    let result = evaluate_within(script, now, FIRST_ATTEMPT_MEMORY_BYTES);
    (!matches!(result, Err(ScriptError::Threw(_)))).then_some(result)
}

fn evaluate_within(script: &Script, now: Moment, memory_bytes: usize) -> Result<Value, ScriptError> {
    let text = sandbox(MOST_TIME, memory_bytes, |context| {
        if script.source.contains("Date") {
            let zone = script.zone.clone();
            let parse =
                Function::new(context.clone(), move |text: String| parse_timestamp(&text, &zone, now))?;
            context.eval::<Function<'_>, _>(INSTALL_DATE)?.call::<_, ()>((now.epoch_ms() as f64, parse))?;
        }
        if script.source.contains("JSON") && script.source.contains("parse") {
            run(context, INSTALL_JSON_PARSE)?;
        }
        for (name, owner, method) in
            JAVA_METHODS.iter().filter(|(name, ..)| script.source.contains(&format!(".{name}(")))
        {
            let property =
                format!("{{ __proto__: null, value: {method}, writable: true, configurable: true }}");
            run(context, &format!("Object.defineProperty({owner}.prototype, '{name}', {property})"))?;
        }
        context.globals().set("$", context.json_parse(script.argument.as_str())?)?;
        let result = context.json_stringify(run(context, &script.source)?)?;
        result.map_or(Ok("null".to_owned()), |text| text.to_string())
    })?;
    if text.len() > limits::PAYLOAD_BYTES {
        return Err(ScriptError::Threw(format!("The script's result {}", TooLarge::Bytes)));
    }
    json::parse(text.as_bytes())
        .map_err(|error| ScriptError::Threw(format!("The script's result is not usable: {error}")))
}

/// Epoch milliseconds. `zone` decides what an abbreviation such as `CST` means. A timestamp with no zone is in UTC,
/// as every other date of a script is.
fn parse_timestamp(text: &str, zone: &Zone, now: Moment) -> Option<f64> {
    let utc = Zone::default();
    let until = parse_until(text, Place::new(zone, now)).ok().filter(|until| until.names_zone);
    let until =
        until.or_else(|| parse_until(text, Place { zone_is_chosen: true, ..Place::new(&utc, now) }).ok());
    until.map(|until| until.moment.epoch_ms() as f64)
}

/// A script is parsed whole before its first statement runs, and here that statement throws.
pub(crate) fn check_syntax(source: &str) -> Result<(), String> {
    match sandbox(MOST_TIME, MOST_MEMORY_BYTES, |context| {
        run(context, &format!("throw 'parsed';{source}")).map(drop)
    }) {
        Err(error) if error.to_string() != "parsed" => Err(error.to_string()),
        _ => Ok(()),
    }
}

fn run<'js>(context: &Ctx<'js>, source: &str) -> rquickjs::Result<rquickjs::Value<'js>> {
    let mut options = EvalOptions::default();
    // Real scripts assign to names that they never declared.
    options.strict = false;
    context.eval_with_options(source, options)
}

fn sandbox<T>(
    most_time: Duration,
    memory_bytes: usize,
    act: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<T>,
) -> Result<T, ScriptError> {
    let unavailable =
        |error: rquickjs::Error| ScriptError::Threw(format!("Cannot start the script: {error}"));
    let runtime = Runtime::new().map_err(unavailable)?;
    let (began, used) = (Instant::now(), ThreadTime::now());
    // The wall clock is the cheaper one to read.
    let is_out_of_time = move || began.elapsed() >= most_time && used.elapsed() >= most_time;
    runtime.set_memory_limit(memory_bytes);
    runtime.set_max_stack_size(MOST_STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new(is_out_of_time)));
    Context::full(&runtime).map_err(unavailable)?.with(|context| {
        act(&context).catch(&context).map_err(|caught| {
            if is_out_of_time() {
                return ScriptError::OutOfTime(format!(
                    "The script ran past the limit of {} seconds",
                    most_time.as_secs()
                ));
            }
            ScriptError::Threw(describe(caught))
        })
    })
}

fn describe(caught: CaughtError<'_>) -> String {
    let thrown = match caught {
        CaughtError::Error(error) => return error.to_string(),
        CaughtError::Exception(exception) => exception.into_value(),
        CaughtError::Value(value) => value,
    };
    // With no memory left even for an error, the interpreter throws null.
    match thrown
        .get::<Coerced<String>>()
        .ok()
        .filter(|text| !thrown.is_null() && !text.ends_with("out of memory"))
    {
        Some(text) => text.chars().take(MAX_ERROR_CHARS).collect(),
        None => format!("The script ran out of memory; the limit is {} MiB", MOST_MEMORY_BYTES >> 20),
    }
}

#[cfg(test)]
mod tests {
    use fermata_core::json::json;

    use super::*;

    fn value_of(source: &str) -> Result<Value, ScriptError> {
        evaluate(
            &Script {
                language: fermata_core::Language::JavaScript,
                source: source.to_owned(),
                argument: r#"{"n":2}"#.to_owned(),
                zone: Zone::parse("Asia/Shanghai").unwrap(),
            },
            Moment::from_epoch_ms(86_400_000),
        )
    }

    #[test]
    fn the_result_is_the_last_statement() {
        assert_eq!(value_of("if ($.n > 1) { true; } else { false; }"), Ok(json!(true)));
        assert_eq!(
            value_of("(function () { total = $.n * 2; return { total }; })();"),
            Ok(json!({"total": 4}))
        );
        assert_eq!(value_of("$.missing"), Ok(json!(null)));
    }

    #[test]
    fn java_habits_work() {
        let source = "const l = [4, 5]; l.add($.get('n')); [l.get(0), l.size(), l.contains(2), $.isEmpty(), 'a'.equals('a'), $.keySet(), new Date(0).getTime()]";
        assert_eq!(value_of(source), Ok(json!([4, 3, true, false, true, ["n"], 0])));
        assert_eq!(value_of("typeof $.size"), Ok(json!("undefined")));
    }

    #[test]
    fn nothing_reaches_in_or_out() {
        value_of("Object.prototype.leak = 1").unwrap();
        let names = "[({}).leak, globalThis.require, globalThis.std, globalThis.os, globalThis.fetch].map(it => typeof it)";
        assert_eq!(value_of(names), Ok(json!(vec!["undefined"; 5])));
    }

    #[test]
    fn dates_follow_the_stores_clock() {
        assert_eq!(value_of("new Date().toISOString()"), Ok(json!("1970-01-02T00:00:00.000Z")));
        assert_eq!(value_of("[Date.now(), new Date(5) instanceof Date]"), Ok(json!([86_400_000, true])));
    }

    #[test]
    fn dates_are_parsed_as_a_wait_parses_them() {
        for (text, expected) in [
            ("2027-02-01 09:00 Europe/Madrid", "2027-02-01T08:00:00.000Z"),
            ("2027-02-01 09:00 CST", "2027-02-01T01:00:00.000Z"),
            ("2027-07-01 09:00 ET", "2027-07-01T13:00:00.000Z"),
            ("2027-02-01T09:00:00+01:00[Europe/Madrid]", "2027-02-01T08:00:00.000Z"),
            ("2027-02-01 09:00", "2027-02-01T09:00:00.000Z"),
            ("2027-02-01T09:00:00.1239Z", "2027-02-01T09:00:00.123Z"),
            ("Mon Feb 01 2027 09:00:00 GMT+0100", "2027-02-01T08:00:00.000Z"),
        ] {
            let source = format!("[new Date('{text}'), new Date(Date.parse('{text}'))]");
            assert_eq!(value_of(&source), Ok(json!([expected, expected])), "{text}");
        }
        assert_eq!(value_of("isNaN(new Date('soon'))"), Ok(json!(true)));
    }

    #[test]
    fn json_parse_errors_do_not_quote_the_text() {
        let error = value_of("JSON.parse('sk_live_abc-def')").unwrap_err().to_string();
        assert!(error.starts_with("SyntaxError") && !error.contains("sk_"), "{error}");
        assert_eq!(value_of("JSON.parse('[1]', (_, it) => it === 1 ? 2 : it)"), Ok(json!([2])));
    }

    #[test]
    fn memory_stack_and_time_are_bounded() {
        let threw = |source| value_of(source).unwrap_err().to_string();
        assert!(
            threw("const all = []; for (;;) all.push('x'.repeat(1 << 20) + all.length)").contains("64 MiB")
        );
        assert!(threw("(function f() { f(); })()").contains("stack"));
        for endless in ["for (;;) try { for (;;); } catch {}", "/(a+)+b/.test('a'.repeat(99))"] {
            let result = sandbox(Duration::from_millis(20), MOST_MEMORY_BYTES, |context| {
                run(context, endless).map(drop)
            });
            assert!(matches!(result, Err(ScriptError::OutOfTime(_))), "{endless}");
        }
    }

    #[test]
    fn checking_syntax_runs_nothing() {
        assert_eq!(check_syntax("for (;;);"), Ok(()));
        assert!(check_syntax("if (").unwrap_err().starts_with("SyntaxError"));
    }
}
