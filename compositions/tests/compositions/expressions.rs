use serde_json::{Value, json};
use sutler_compositions::expr::{evaluate, helper_names};

const MANUAL: &str = include_str!("../../../docs/expressions.md");

fn run(template: &str) -> Result<Value, String> {
    let scope = json!({"plan": {"size": "s"}, "params": {
        "n": 3, "code": "007", "off": false, "nothing": null, "my-db": {"a.b": 1}, "braces": "{{plan.size}}",
        "users": [{"name": "ann", "roles": ["r", "w"], "plan": "x"}, {"name": "bob", "roles": [], "plan": "y"}],
    }});
    evaluate(&template.into(), &scope)
}

/// The rows of the manual's tables that give an example and its result.
fn examples() -> Vec<(String, &'static str)> {
    let row = |line: &'static str| {
        let (example, rest) = line.strip_prefix("| `")?.split_once("` | `")?;
        Some((format!("{{{{{example}}}}}"), rest.split_once("` |")?.0))
    };
    MANUAL.split_once("## Helpers").unwrap().1.lines().filter_map(row).collect()
}

#[test]
fn the_manual_has_a_true_example_of_every_helper() {
    for (template, result) in examples() {
        let found = run(&template).unwrap_or_else(|error| panic!("{template}: {error}"));
        assert_eq!(found, serde_json::from_str::<Value>(result).unwrap(), "{template}");
    }
    for name in helper_names().filter(|name| *name != "fail") {
        assert!(examples().iter().any(|(template, _)| template.starts_with(&format!("{{{{{name} "))), "{name}");
    }
}

#[test]
fn results() {
    for (template, expected) in [
        ("{{params.n}}", json!(3)),
        ("{{ params.code }}", json!("007")),
        ("{{{params.off}}}", json!(false)),
        ("{{params.nothing}}", json!(null)),
        ("{{params.n}} ", json!("3 ")),
        ("{{params.my-db.[a.b]}}", json!(1)),
        ("{{params.users.[1].name}}{{params.users.0.name}}", json!("bobann")),
        ("{{params.braces}}!", json!("{{plan.size}}!")),
        (r"\{{ .Release.Name }}", json!("{{ .Release.Name }}")),
        (r#"{"n":{{params.n}}}"#, json!(r#"{"n":3}"#)),
        ("{{! note }}{{params.n}}", json!(3)),
        ("{{dict}}", json!({})),
        ("{{merge (dict) (dict a=(list))}}", json!({"a": []})),
        ("{{default params.off true}}", json!(false)),
        ("{{default (upper params.no.such) params.nothing 1}}", json!(1)),
        ("{{ternary params.absent params.absent.x 2}}", json!(2)),
        ("{{ne params.absent 1}}", json!(true)),
        ("{{#if (gt params.absent 1)}}a{{else if params.n}}b{{else}}c{{/if}}", json!("b")),
        ("{{#unless params.absent}}a{{/unless}}{{#with params.absent}}{{x}}{{else}}b{{/with}}", json!("ab")),
        (
            "{{#each params.users}}{{@index}}{{name}}{{plan.size}}{{this.plan}}{{#unless @last}},{{/unless}}{{/each}}",
            json!("0annsx,1bobsy"),
        ),
        (
            "{{#each params.users as |u|}}{{#each roles}}{{u.name}}{{../name}}{{this}}{{else}}-{{/each}}{{/each}}",
            json!("annannrannannw-"),
        ),
        ("{{#each plan as |value key|}}{{key}}{{@key}}={{value}}{{@root.params.n}}{{/each}}", json!("sizesize=s3")),
        ("{{#each params.users}}\n{{name}}\n{{/each}}\n", json!("ann\nbob\n")),
        ("{{#each params.users}}\r\n{{name}}\r\n{{/each}}\r\n", json!("ann\r\nbob\r\n")),
        ("{{format '%-3s|%3s|%03d|%x|%q|%%' 'a' 'b' -5 255 'c'}}", json!("a  |  b|-05|ff|\"c\"|%")),
    ] {
        assert_eq!(run(template), Ok(expected), "{template}");
    }
}

#[test]
fn faults() {
    let deep = format!("{{{{not {}1{}}}}}", "(not ".repeat(5000), ")".repeat(5000));
    let hidden = "{{#if 1}}{{!{{/if}}".repeat(5000);
    let chain = format!("{{{{#if 1}}}}{}{{{{/if}}}}", "{{else if 1}}".repeat(5000));
    for (template, expected) in [
        ("{{params.cdoe}}", "`params.cdoe` has no value; did you mean `code`?"),
        ("{{upper params.absent}}", "`params.absent` has no value"),
        ("a{{params.nothing}}", "got null; use `default`"),
        ("a{{params.users}}", "got a list; use `json` or `join`"),
        ("{{uper 'a'}}", "did you mean `upper`?"),
        ("{{upper}}", "did you mean `upper TEXT`?"),
        ("{{dict 'a'}}", "cannot take 1 argument"),
        ("{{log 'a'}}", "there is no helper `log`"),
        ("{{> other}}", "partials and decorators"),
        ("{{#* inline 'a'}}{{/inline}}", "partials and decorators"),
        ("{{#eahc params.users}}{{/eahc}}", "did you mean `each`?"),
        ("{{params.n", "bad syntax at line 1"),
        ("{{ .Values.x }}", "for two plain braces"),
        ("{{@index}}", "outside `#each`"),
        ("{{default (fail 'no way') 1}}", "no way"),
        ("{{required params.absent 'give it'}}", "give it"),
        ("{{div 1 0}}", "dividing by zero"),
        ("{{mul 9223372036854775807 2}}", "too large"),
        ("{{b64dec '/w=='}}", "not UTF-8"),
        ("{{range 10001}}", "at most 10000"),
        ("{{indent 'a' 99999999999}}", "larger than 4 MiB"),
        ("{{replace (indent 'a' 99999) ' ' (indent 'a' 99999)}}", "larger than 4 MiB"),
        ("{{#each (range 9999)}}{{#each (range 9999)}}{{/each}}{{/each}}", "too much work"),
        (&deep, "nested more than"),
        (&hidden, "nested more than"),
        (&chain, "nested more than"),
    ] {
        let error = run(template).unwrap_err();
        assert!(error.contains(expected), "{template:.80}: {error}");
    }
}

#[test]
fn keys_are_evaluated_and_errors_say_where() {
    let scope = json!({"params": {"key": "a"}});
    assert_eq!(evaluate(&json!({"{{params.key}}": [1]}), &scope), Ok(json!({"a": [1]})));
    assert!(evaluate(&json!({"{{params.key}}": 1, "a": 2}), &scope).unwrap_err().contains("`a` is there twice"));
    let error = evaluate(&json!({"x": [0, {"y": "{{params.other}}"}]}), &scope);
    assert_eq!(error.unwrap_err(), "at /x/1/y: `params.other` has no value");
}
