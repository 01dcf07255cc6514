//! Whatever a tenant gives within the limits is evaluated or refused, with all work counted.

use serde_json::{Map, Value, json};
use sutler_compositions::{
    expr::evaluate,
    walk::{Inputs, Walk},
};

use crate::support::*;

fn params() -> Value {
    let keys: Map<_, _> = (0..100).map(|n| (format!("{}{n:03}", "k".repeat(96)), 1.into())).collect();
    json!({
        "loop": vec![1; 30_000], "numbers": vec![0; 90_000], "maps": vec![json!({"a": 1}); 10_000],
        "text": "A".repeat(100_000), "digits": format!("{}1", " ".repeat(100_000)), "longKey": {"k".repeat(100_000): 1},
        "keys": keys, "nearKey": "k".repeat(99), "status": {"status": {"conditions": vec![json!({}); 50_000]}},
    })
}

fn run(template: &str) -> Result<Value, String> {
    evaluate(&template.into(), &json!({"params": params()}))
}

#[test]
fn work_inside_a_loop_is_counted() {
    for expression in [
        "contains params.numbers this",
        "contains params.text 'b'",
        "startsWith params.text params.text",
        "length params.text",
        "lt params.digits 2",
        "hasKey params.keys params.text",
        "hasCondition params.status 'Ready'",
        "regexMatch params.text 'b'",
        "regexMatch 'a' (concat 'a' @index)",
        "lookup params.keys params.text",
        "pluck params.numbers 'absent'",
        "uniq params.numbers",
        "sort params.numbers",
    ] {
        let error = run(&format!("{{{{#each params.loop}}}}{{{{#if ({expression})}}}}{{{{/if}}}}{{{{/each}}}}"));
        assert!(error.unwrap_err().contains("too much work"), "{expression}");
    }
    let keys = run("{{#each params.loop}}{{#each params.longKey}}{{/each}}{{/each}}");
    assert!(keys.unwrap_err().contains("too much work"));
}

#[test]
fn work_inside_one_call_is_counted() {
    for expression in [
        "where params.maps params.text 1",
        "assign params.maps '*' params.text 1",
        "regexMatch params.text '(?:[A-Z]{100}){100}b'",
        "regexReplace params.text '.*[^A-Z]|[A-Z]' ''",
        "regexReplace params.text 'A(?:A*b)?' ''",
        "regexReplace params.text '' (replace params.text 'A' '$9')",
    ] {
        assert!(run(&format!("{{{{{expression}}}}}")).unwrap_err().contains("too much work"), "{expression}");
    }
}

#[test]
fn cheap_work_on_large_values_stays_cheap() {
    for expression in [
        "length params.numbers",
        "hasKey params.keys params.nearKey",
        "lookup params.keys params.nearKey",
        "eq this params.numbers",
        "contains params.numbers 0",
        "regexMatch 'db-12' '^db-[0-9]+$'",
    ] {
        let result = run(&format!("{{{{#each params.loop}}}}{{{{#if ({expression})}}}}{{{{/if}}}}{{{{/each}}}}"));
        assert_eq!(result, Ok("".into()), "{expression}");
    }
    assert_eq!(run("{{length (regexReplace params.text 'A|B+' 'bb')}}"), Ok(200_000.into()));
}

#[test]
fn replacing_counts_only_the_text_that_each_search_reads() {
    let lines = |line: &dyn Fn(usize) -> String| (0..5_000).map(line).collect::<String>();
    let text = lines(&|n| format!("option_{n} = é{n} /* why */\n"));
    for (pattern, new, expected) in [
        (" *= *", "=", lines(&|n| format!("option_{n}=é{n} /* why */\n"))),
        ("(?s) /[*].*?[*]/", "", lines(&|n| format!("option_{n} = é{n}\n"))),
        ("(?m)^(.+) = .*$", "$1", lines(&|n| format!("option_{n}\n"))),
    ] {
        let data = json!({"params": {"text": text, "pattern": pattern, "new": new}});
        let result = evaluate(&"{{regexReplace params.text params.pattern params.new}}".into(), &data);
        assert_eq!(result.map(|result| result == expected), Ok(true), "{pattern}");
    }
}

#[test]
fn searching_for_secrets_and_copying_specs_is_counted() {
    let kinds = kinds();
    for (composition, secret) in [
        ("outputs: {a: '{{params.text}}'}", "A".repeat(50_000) + "b"),
        ("outputs: {a: '{{upper params.text}}'}", "A".repeat(50_000)),
        ("resources: {a: {kind: thing, forEach: {in: '{{range 1000}}'}, spec: {a: '{{params.maps}}'}}}", "".into()),
        ("resources: {a: {kind: thing, forEach: {in: '{{range 1000}}'}, cluster: '{{params.maps}}'}}", "".into()),
    ] {
        let (blueprint, mut inputs) = (blueprint(&format!("main: {{{composition}}}")), inputs(params()));
        inputs.known_secrets.add(&secret);
        let errors = Walk::instance(&blueprint, &kinds, inputs).outcome().errors;
        assert!(errors[0].message.contains("too much work"), "{composition}");
    }
}

#[test]
fn many_secrets_that_start_alike_are_no_burden() {
    let secrets = Vec::from_iter((0..5000).flat_map(|n| [format!("password-{n}-"), format!("p{n}")]));
    let mut inputs = inputs(json!({"all": secrets}));
    inputs.known_secrets.add_all(&json!(secrets));
    let (_, outcome) = plan(&blueprint("main: {outputs: {a: '{{join params.all \" \"}}'}}"), inputs);
    assert_eq!(outcome.errors, []);
}

#[test]
fn a_message_is_short_whatever_it_quotes() {
    assert!(errors("main: {outputs: {a: '{{int params.text}}'}}", params())[0].len() < 1100);
}

#[test]
fn many_short_secrets_in_one_word_are_paid_for_once() {
    let text = "{{#each params.loop}}{{secrets.db.pin}},{{/each}}";
    let blueprint = blueprint(&json!({"main": {"outputs": {"list": text}}}).to_string());
    let inputs = Inputs { secrets: json!({"db": {"pin": "4711"}}), ..inputs(json!({"loop": vec![1; 5000]})) };
    let (_, outcome) = plan(&blueprint, inputs);
    assert_eq!((outcome.errors, &outcome.outputs["list"]), (Vec::new(), &json!("4711,".repeat(5000))));
}
