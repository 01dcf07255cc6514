use serde_json::json;
use sutler_compositions::walk::{Known, Walk, predict};

use crate::support::*;

#[test]
fn tenant_braces_never_reach_a_templated_field() {
    for (values, text) in [
        ("{a: '{{params.x}}'}", "{{ lookup }}"),
        ("{a: [{'{{params.x}}': 1}]}", "{{ lookup }}"),
        ("{a: '{{params.x}}{{params.x}}x'}", "{"),
        ("{a: '{{params.x}}'}", "ends{"),
        ("{a: '{{b64dec params.x}}'}", "e3sgeCB9fQ=="),
        ("'{{fromJson params.x}}'", r#"{"a": "\u007b\u007b x }}"}"#),
        ("{a: '{{params.x}}-{{resources.key.value}}'}", "{{ lookup }}"),
        ("'{{merge (dict a=params.x) (dict b=resources.key.value)}}'", "{{ lookup }}"),
    ] {
        let source =
            format!("main: {{resources: {{key: {{kind: password}}, a: {{kind: thing, spec: {{values: {values}}}}}}}}}");
        let errors = errors(&source, json!({"x": text}));
        assert!(
            matches!(&errors[..], [error] if error.starts_with("a: at /values") && error.contains("template")),
            "{values}: {errors:?}"
        );
    }
}

#[test]
fn the_catalogs_own_braces_pass() {
    let mut blueprint = blueprint(
        r"main:
          let: {own: '\{{ .Release.Name }}'}
          resources: {a: {kind: thing, spec: {other: '{{params.x}}', values: ['{{let.own}}', '{{plan.p}}', '{']}}}",
    );
    blueprint.plan.insert("p".into(), "{{ .Chart.Name }}".into());
    let (desired, _) = plan(&blueprint, inputs(json!({"x": "{{ x }}"})));
    assert_eq!(
        desired[0].spec,
        json!({"other": "{{ x }}", "values": ["{{ .Release.Name }}", "{{ .Chart.Name }}", "{"]})
    );
}

#[test]
fn two_resources_cannot_be_one_thing() {
    let with = |more: &str| {
        let second = format!("b: {{kind: thing, spec: {{name: x}}, {more}}}");
        errors(&format!("main: {{resources: {{a: {{kind: thing, spec: {{name: x}}}}, {second}}}}}"), json!({}))
    };
    assert_eq!(with(""), ["b: it would be the same thing as `a`; give each its own name"]);
    assert!(with("cluster: east").is_empty() && with("policy: {observe: true}").is_empty());
}

#[test]
fn nothing_is_kept_inside_a_namespace_that_goes() {
    let with = |name: &str, keep: bool| {
        let home = format!("{name}: {{kind: thing, spec: {{is: ns}}, policy: {{keep: {keep}}}}}");
        errors(
            &format!(
                "main: {{resources: {{data: {{kind: thing, spec: {{in: ns}}, policy: {{keep: true}}}}, {home}}}}}"
            ),
            json!({}),
        )
    };
    for name in ["before", "later"] {
        assert!(
            with(name, false)[0]
                .contains(&format!("`data` has `onDelete: keep`, but would be deleted with the namespace `{name}`"))
        );
        assert!(with(name, true).is_empty());
    }
}

#[test]
fn keys_and_counts_are_bounded() {
    let each = "main: {resources: {a: {kind: thing, forEach: {in: '{{params.x}}', key: '{{item}}'}}}}";
    assert_eq!(errors(each, json!({"x": ["k", "k"]})), ["a: two items of forEach have the key `k`"]);
    assert!(errors(each, json!({"x": ["k]/b[j"]}))[0].contains("no square brackets"));
    assert!(errors(each, json!({"x": Vec::from_iter(0..1001)}))[0].contains("at most 1000"));
    assert!(errors(each, json!({"x": Vec::from_iter(0..1000)})).is_empty());
    let endless = "main: {resources: {a: {kind: compose, spec: {composition: main}}}}";
    assert!(errors(endless, json!({}))[0].contains("nested more than 16 deep"));
    let doubling: String =
        (1..60).map(|n| format!("v{n}: ['{{{{let.v{0}}}}}', '{{{{let.v{0}}}}}'], ", n - 1)).collect();
    assert!(errors(&format!("main: {{let: {{{doubling} v0: x}}}}"), json!({}))[0].contains("larger than 4 MiB"));
}

#[test]
fn what_is_computed_from_a_secret_is_secret() {
    let (kinds, blueprint) = (
        kinds(),
        blueprint(
            "main:
          resources: {key: {kind: password}}
          outputs:
            hash: '{{sha256 resources.key.value}}'
            cut: '{{truncate (upper resources.key.value) 7}}'
            glued: 'x{{resources.key.pin}}y'
            plain: '{{lookup (dict a=resources.key.value b=instance.slug) \"b\"}}'
            wrong: '{{int (upper resources.key.value)}}'",
        ),
    );
    let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
    walk.add_secrets(&["hunter22hunter".into(), "123".into()]);
    walk.settle("key", Known::Live(json!({"value": "hunter22hunter", "pin": "123"})));
    let outcome = walk.outcome();
    let expected = json!({"hash": "(secret)", "cut": "(secret)", "glued": "(secret)", "plain": SLUG});
    assert_eq!(walk.secrets().mask(&outcome.outputs), expected);
    assert_eq!(outcome.errors[0].to_string(), "outputs.wrong: `int`: `(secret)` is not a number");
}

#[test]
fn a_short_secret_hides_only_the_words_next_to_it_and_is_found_in_any_encoding() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    for (template, shown) in [
        ("port 1\nrequirepass @\nsize 2\n", "port 1\n(secret)\nsize 2\n"),
        ("port 1\n@ is the pin\nsize 2", "port 1\n(secret)\nsize 2"),
        ("run --port 1 --pass=x@y --size 2", "run --port 1 (secret) --size 2"),
        ("größe 1\nport 1\npin\n@\nsize 2", "größe 1\n(secret)\nsize 2"),
        ("mysql -u root -p@ --port 1", "mysql (secret) --port 1"),
        (" @\n", "(secret)"),
    ] {
        let text = json!(template.replace('@', "{{secrets.a.pin}}"));
        let (kinds, blueprint) = (kinds(), blueprint(&format!("main: {{outputs: {{text: {text}}}}}")));
        let mut inputs = inputs(json!({}));
        inputs.secrets = json!({"a": {"pin": "q7z"}});
        let walk = Walk::instance(&blueprint, &kinds, inputs);
        let text = walk.outcome().outputs["text"].take();
        assert_eq!(walk.secrets().mask_words(&text).as_str().unwrap().trim(), shown.trim());
        assert!(!walk.secrets().scrub(&format!("bad value {text}")).contains("q7z"), "{text}");
        let words: Vec<_> = text.as_str().unwrap().split_inclusive([' ', '\n', '=', '-']).collect();
        for (start, end) in (0..words.len()).flat_map(|start| (start..words.len()).map(move |end| (start, end))) {
            assert!(!walk.secrets().scrub(&format!("near {}", words[start..=end].concat())).contains("q7z"), "{text}");
        }
        assert!(walk.secrets().taints_text(&STANDARD.encode(text.as_str().unwrap())), "{text}");
    }
}

#[test]
fn what_is_predicted_from_a_secret_is_secret() {
    let (kinds, blueprint) = (
        kinds(),
        blueprint(
            "main:
          resources: {a: {kind: thing, spec: {say: '{{secrets.cloud.key}}'}}}
          outputs: {loud: '{{resources.a.loud}}', name: '{{resources.a.name}}'}",
        ),
    );
    let mut inputs = inputs(json!({}));
    inputs.secrets = json!({"cloud": {"key": "hunter22"}});
    let mut walk = Walk::instance(&blueprint, &kinds, inputs);
    predict(&mut walk, &kinds, SLUG);
    assert_eq!(walk.secrets().mask(&walk.outcome().outputs), json!({"loud": "(secret)", "name": format!("{SLUG}-a")}));
}
