use serde_json::json;

use super::{assert_gives, converted, documents, notes, order_thing, pipeline, yaml};

const PROPERTIES: &str = "s: {type: string}, t: {type: string, default: tee}, l: {type: array}, \
    m: {type: object, x-kubernetes-preserve-unknown-fields: true}";
const LIVE: &str = "a: {object: {status: {id: i-1, port: 80}}}";

/// Patches of `a`; the base's spec and the patches of `b`; the parameters; the spec of `b`.
const CASES: &str = r#"
 | {} | {fromFieldPath: spec.s} | {s: x} | {s: x}
 | {} | {fromFieldPath: spec.t, toFieldPath: "spec.a[1]['b.c']"} | {} | {a: [null, {b.c: tee}]}
 | {k: base} | {type: FromCompositeFieldPath, fromFieldPath: spec.s, toFieldPath: spec.k} | {} | {k: base}
 | {k: base} | {fromFieldPath: spec.s, toFieldPath: spec.k} | {s: ""} | {k: ""}
 | {k: 1} | {fromFieldPath: spec.s, toFieldPath: "spec.x.y[0].z"} | {} | {k: 1}
 | {k: 1} | {fromFieldPath: spec.s, toFieldPath: "spec.x[1]"} | {} | {k: 1}
 | {k: 1} | {fromFieldPath: spec.s, toFieldPath: spec.m.x}, {fromFieldPath: spec.m} | {} | {k: 1}
 | {r: [{k: 1}]} | {fromFieldPath: spec.m, toFieldPath: "spec.r[1]"}, {fromFieldPath: spec.t, toFieldPath: "spec.r[*].k"} | {m: {j: 2}} | {r: [{k: tee}, {j: 2}]}
 | {k: {}} | {fromFieldPath: spec.s, toFieldPath: spec.k.z} | {} | {k: {}}
 | {} | {fromFieldPath: spec.t, toFieldPath: spec.k}, {fromFieldPath: spec.s, toFieldPath: spec.k} | {} | {k: tee}
 | {} | {fromFieldPath: spec.t, toFieldPath: spec.k}, {fromFieldPath: spec.s, toFieldPath: spec.k} | {s: x} | {k: x}
 | {} | {fromFieldPath: "spec.m[a/b].c[1]", toFieldPath: spec.k} | {m: {a/b: {c: [1, 2]}}} | {k: 2}
 | {m: {z: 0}} | {fromFieldPath: spec.m}, {fromFieldPath: spec.t, toFieldPath: spec.m.k} | {m: {a: 1}} | {m: {a: 1, k: tee}}
 | {m: {z: 0}} | {fromFieldPath: spec.m}, {fromFieldPath: spec.t, toFieldPath: spec.m.k} | {} | {m: {z: 0, k: tee}}
 | {k: 1} | {fromFieldPath: spec.m}, {fromFieldPath: spec.s, toFieldPath: spec.m.k} | {} | {k: 1}
 | {r: [{k: 1}, {j: 2}]} | {fromFieldPath: spec.t, toFieldPath: "spec.r[*].k"} | {} | {r: [{k: tee}, {j: 2}]}
 | {} | {fromFieldPath: spec.l}, {fromFieldPath: spec.t, toFieldPath: "spec.l[*].k"} | {l: [{k: 1}, {j: 2}]} | {l: [{k: tee}, {j: 2}]}
 | {} | {fromFieldPath: spec.s, policy: {fromFieldPath: Required}} | {s: x} | {s: x}
 | {} | {fromFieldPath: spec.s, policy: {fromFieldPath: Required}} | {} | !spec.s is required
 | {} | {fromFieldPath: metadata.uid, toFieldPath: spec.k}, {fromFieldPath: spec.claimRef.name, toFieldPath: spec.j} | {} | {k: slug, j: mine}
 | {} | {type: PatchSet, patchSetName: shared} | {} | {shared: tee}
 | {} | {type: CombineFromComposite, toFieldPath: spec.k, COMBINE(spec.s, spec.t)} | {s: x} | {k: x-tee}
 | {k: base} | {type: CombineFromComposite, toFieldPath: spec.k, COMBINE(spec.s, spec.t)} | {} | {k: base}
{type: ToCompositeFieldPath, fromFieldPath: status.id} | {} | {fromFieldPath: status.id, toFieldPath: spec.k} | {} | {k: i-1}
{type: ToCompositeFieldPath, fromFieldPath: status.no} | {k: 1} | {fromFieldPath: status.no, toFieldPath: spec.k} | {} | {k: 1}
{type: ToCompositeFieldPath, fromFieldPath: status.no} | {} | {fromFieldPath: status.no, toFieldPath: spec.k, policy: {fromFieldPath: Required}} | {} | !waiting for
{type: ToCompositeFieldPath, fromFieldPath: status.id, toFieldPath: "status.ids[0]"} | {} | {fromFieldPath: status.ids, toFieldPath: spec.k} | {} | {k: [i-1]}
{type: CombineToComposite, toFieldPath: status.k, COMBINE(status.id, status.port)} | {} | {fromFieldPath: status.k, toFieldPath: spec.k} | {} | {k: i-1-80}
 | {} | {type: FromEnvironmentFieldPath, fromFieldPath: site.zone, toFieldPath: spec.k} | {} | {k: north}
 | {} | {type: FromEnvironmentFieldPath, fromFieldPath: copied, toFieldPath: spec.k} | {} | {k: tee}
 | {} | {fromFieldPath: status.zone, toFieldPath: spec.k} | {} | {k: north}
 | {} | {type: CombineFromEnvironment, toFieldPath: spec.k, COMBINE(site.zone, copied)} | {} | {k: north-tee}
{type: ToEnvironmentFieldPath, fromFieldPath: status.id, toFieldPath: site.zone} | {} | {type: FromEnvironmentFieldPath, fromFieldPath: site, toFieldPath: spec.k} | {} | {k: {zone: i-1}}
{type: CombineToEnvironment, toFieldPath: k, COMBINE(status.id, status.port)} | {} | {type: FromEnvironmentFieldPath, fromFieldPath: k, toFieldPath: spec.k} | {} | {k: i-1-80}
"#;

const CONFIG: &str = "---
{apiVersion: apiextensions.crossplane.io/v1beta1, kind: EnvironmentConfig, metadata: {name: here}, data: {site: {zone: north}}}";

fn with_combines(patches: &str) -> String {
    let Some((before, (fields, after))) =
        patches.split_once("COMBINE(").and_then(|(a, b)| Some((a, b.split_once(')')?)))
    else {
        return patches.into();
    };
    let variables: Vec<_> = fields.split(", ").map(|field| json!({"fromFieldPath": field})).collect();
    format!(
        "{before}combine: {}{after}",
        json!({"strategy": "string", "string": {"fmt": "%v-%v"}, "variables": variables})
    )
}

/// In Resources mode, and as a pipeline.
fn modes(of_a: &str, base: &str, of_b: &str) -> [String; 2] {
    let (of_a, of_b) = (with_combines(of_a), with_combines(of_b));
    let configs = "environmentConfigs: [{type: Reference, ref: {name: here}}]";
    let patches = "patches: [{fromFieldPath: spec.t, toFieldPath: copied}, \
        {type: ToCompositeFieldPath, fromFieldPath: site.zone, toFieldPath: status.zone}]";
    let resources = format!(
        "patchSets: [{{name: shared, patches: [{{fromFieldPath: spec.t, toFieldPath: spec.shared}}]}}], resources: [
          {{name: a, base: {{apiVersion: a.org/v1, kind: A}}, patches: [{of_a}]}},
          {{name: b, base: {{apiVersion: a.org/v1, kind: B, spec: {base}}}, patches: [{of_b}]}}]"
    );
    let step =
        format!("[{{input: {{apiVersion: environmentconfigs.fn.crossplane.io/v1beta1, spec: {{{configs}}}}}}}, ");
    let piped = pipeline(&format!("environment: {{{patches}}}, {resources}")).replacen('[', &step, 1);
    [format!("environment: {{{configs}, {patches}}}, {resources}"), piped]
        .map(|spec| documents(PROPERTIES, &spec) + CONFIG)
}

#[test]
fn each_type_of_patch_gives_its_value() {
    for case in CASES.lines().skip(1) {
        let [of_a, base, of_b, params, expected] = case.split(" | ").collect::<Vec<_>>()[..] else { panic!("{case}") };
        for text in modes(of_a, base, of_b) {
            let conversion = converted(&text);
            assert_eq!(conversion.notes, [], "{case}");
            assert_gives(&conversion, &order_thing(&conversion, params, LIVE), "/spec", expected);
        }
    }
}

#[test]
fn each_merge_policy_gives_its_value() {
    let base = "{m: {kept: 1, both: 1, empty: '', list: [1, 2]}, l: [1, 2]}";
    let params = "{m: {both: 2, empty: x, new: 2, list: [2, 3]}, l: [2, 3]}";
    for (policies, expected) in [
        (&["toFieldPath: Replace", ""][..], params),
        (
            &["toFieldPath: MergeObjects", "toFieldPath: MergeObject", "mergeOptions: {keepMapValues: true}"],
            "{m: {kept: 1, both: 1, empty: x, new: 2, list: [1, 2]}, l: [1, 2]}",
        ),
        (
            &["toFieldPath: MergeObjectsAppendArrays", "mergeOptions: {keepMapValues: true, appendSlice: true}"],
            "{m: {kept: 1, both: 1, empty: x, new: 2, list: [1, 2, 2, 3]}, l: [1, 2, 3]}",
        ),
        (
            &["toFieldPath: ForceMergeObjects", "mergeOptions: {}"],
            "{m: {kept: 1, both: 2, empty: x, new: 2, list: [2, 3]}, l: [2, 3]}",
        ),
        (
            &[
                "toFieldPath: ForceMergeObjectsAppendArrays",
                "toFieldPath: AppendArray",
                "mergeOptions: {appendSlice: true}",
            ],
            "{m: {kept: 1, both: 2, empty: x, new: 2, list: [1, 2, 2, 3]}, l: [1, 2, 3]}",
        ),
    ] {
        for policy in policies {
            let patches =
                ["m", "l"].map(|field| format!("{{fromFieldPath: spec.{field}, policy: {{{policy}}}}}")).join(", ");
            let conversion = converted(&modes("", base, &patches)[usize::from(policy.starts_with("to"))]);
            assert_gives(&conversion, &order_thing(&conversion, params, LIVE), "/spec", expected);
            assert_gives(&conversion, &order_thing(&conversion, "{}", LIVE), "/spec", base);
        }
    }
}

#[test]
fn each_readiness_check_tells_ready_from_not() {
    for (check, ready, unready) in [
        ("", "{conditions: [{type: Ready, status: 'True'}]}", "{conditions: [{type: Ready, status: 'False'}]}"),
        ("{type: NonEmpty, fieldPath: status.a}", "{a: ''}", "{}"),
        ("{type: MatchString, fieldPath: status.a, matchString: up}", "{a: up}", "{a: down}"),
        ("{type: MatchInteger, fieldPath: status.a, matchInteger: 2}", "{a: 2}", "{a: 1}"),
        ("{type: MatchTrue, fieldPath: status.a}", "{a: true}", "{a: false}"),
        ("{type: MatchFalse, fieldPath: status.a}", "{a: false}", "{}"),
        (
            "{type: MatchCondition, matchCondition: {type: Busy, status: 'False'}}",
            "{conditions: [{type: Busy, status: 'False'}]}",
            "{}",
        ),
        (
            "{type: None}, {type: MatchTrue, fieldPath: status.a}, {type: NonEmpty, fieldPath: status.b}",
            "{a: true, b: 0}",
            "{a: true}",
        ),
    ] {
        let spec =
            format!("resources: [{{name: b, base: {{apiVersion: a.org/v1, kind: B}}, readinessChecks: [{check}]}}]");
        let conversion = converted(&documents("", &spec));
        for (status, expected) in [(ready, true), (unready, false)] {
            let made = order_thing(&conversion, "{}", &format!("b: {{object: {{status: {status}}}}}"));
            assert_eq!(made.ready["b"], expected, "{check} with {status}");
        }
    }
}

#[test]
fn connection_details_become_outputs_and_credentials() {
    let spec = "writeConnectionSecretsToNamespace: system, resources: [{name: b,
        base: {apiVersion: a.org/v1, kind: B, spec: {writeConnectionSecretToRef: {name: login}}},
        patches: [{fromFieldPath: spec.writeConnectionSecretToRef.namespace}],
        connectionDetails: [{name: fixed, value: '1'}, {fromConnectionSecretKey: password}, {fromConnectionSecretKey: absent},
          {name: port, type: FromFieldPath, fromFieldPath: status.port}, {name: hosts, fromFieldPath: status.hosts}]}]";
    let conversion = converted(&documents("", spec));
    let live = "{b: {object: {status: {port: 80, hosts: [a]}}}, login-secret: {object: {data: {password: aGk=}}}}";
    let made = order_thing(&conversion, "{}", live);
    assert_eq!(made.outputs["connection"], yaml(r#"{fixed: '1', password: hi, port: '80', hosts: '["a"]'}"#));
    let secret = &made.resources["login-secret"];
    assert!(secret.policy.observe && secret.depends_on == ["b"]);
    assert_eq!(secret.spec["metadata"], yaml("{name: login, namespace: system}"));
    assert!(conversion.files["thing/composition.yaml"].contains("credentials: \"{{outputs.connection}}\""));
}

#[test]
fn only_a_pipeline_keeps_the_name_of_its_base_and_later_steps_patch_earlier_results() {
    let resources = "resources: [{name: b, base: {apiVersion: a.org/v1, kind: B, metadata: {name: own}}}]";
    let conversion = converted(&documents(PROPERTIES, resources));
    assert_eq!(order_thing(&conversion, "{}", "{}").resources["b"].spec["metadata"]["name"], json!(null));
    let later = "}}, {input: {apiVersion: pt.fn.crossplane.io/v1beta1, resources: [{name: b, patches: [{fromFieldPath: spec.t}]}]}}]";
    let conversion =
        converted(&documents(PROPERTIES, &(pipeline(resources).strip_suffix("}}]").unwrap().to_owned() + later)));
    let spec = &order_thing(&conversion, "{}", "{}").resources["b"].spec;
    assert_eq!((&spec["metadata"]["name"], &spec["spec"]["t"]), (&json!("own"), &json!("tee")));
}

#[test]
fn what_cannot_carry_over_is_named_with_its_line() {
    let spec = "resources: [{name: b, base: {apiVersion: a.org/v1, kind: B, spec: {k: 1}}, patches: [
        {fromFieldPath: spec..s},
        {fromFieldPath: spec.nothing},
        {fromFieldPath: spec.s, toFieldPath: spec.k.below},
        {fromFieldPath: spec.s, toFieldPath: 'spec.list[*]'},
        {fromFieldPath: spec.s, transforms: [{type: magic}]},
        {fromFieldPath: 'metadata.labels[team]'},
        {type: PatchSet, patchSetName: absent},
        {type: ToCompositeFieldPath, fromFieldPath: status.id}, {fromFieldPath: status.id, toFieldPath: spec.id}]},
      {name: never, base: {apiVersion: a.org/v1, kind: B}, patches: [{fromFieldPath: status.x, policy: {fromFieldPath: Required}}]}]";
    let conversion = converted(&documents(PROPERTIES, spec));
    insta::assert_snapshot!(notes(&conversion));
    assert_eq!(conversion.files["thing/composition.yaml"].matches("# REVIEW").count(), conversion.notes.len());
    assert_gives(&conversion, &order_thing(&conversion, "s: x", "{}"), "/spec", "{k: 1}");
}
