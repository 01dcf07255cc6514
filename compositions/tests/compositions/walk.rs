use serde_json::json;
use sutler_compositions::{
    secrets::Secrets,
    walk::{Known, Walk, default_name, predict, project},
};

use crate::support::*;

const SERVICE: &str = "
main:
  let:
    login: {user: admin, password: '{{resources.admin.value}}'}
  resources:
    admin: {kind: password}
    server: {kind: thing, spec: {user: '{{let.login.user}}', values: '{{let.login}}'}, movedFrom: old}
    off: {kind: thing, when: '{{params.absent}}'}
    unsure: {kind: thing, when: '{{resources.server.status.big}}'}
    user:
      kind: thing
      forEach: {in: '{{params.users}}', key: '{{item.key}}'}
      when: '{{item.value}}'
      spec: {role: '{{item.value}}'}
      after: [server]
      movedFrom: member
    store:
      kind: compose
      forEach: {in: [x], key: '{{item}}'}
      spec: {composition: inner, params: {for: '{{item}}', server: '{{resources.server.name}}'}}
      cluster: east
      policy: {keep: true}
      movedFrom: depot
    last: {kind: thing, spec: {bucket: '{{resources.store.x.outputs.name}}', off: '{{resources.off}}'}}
  outputs:
    ann: '{{resources.user.ann.name}}'
    key: '{{secrets.cloud.key}}'
    uri: 'redis://{{let.login.password}}@host'
inner:
  resources:
    bucket: {kind: thing, spec: '{{params}}'}
  outputs: {name: '{{resources.bucket.name}}'}
";

#[test]
fn an_offline_plan() {
    let mut inputs = inputs(json!({"users": {"ann": "rw", "bob": null}}));
    inputs.predicted = vec!["secrets"];
    let (desired, outcome) = plan(&blueprint(SERVICE), inputs);
    let mut text = String::new();
    for it in desired {
        let facts = json!({"after": it.depends_on, "cluster": it.cluster, "later": it.later, "movedFrom": it.moved_from, "policy": it.policy, "reads": it.reads});
        text += &format!("{}\n  {}\n  {facts}\n", it.address, it.spec);
    }
    insta::assert_snapshot!(format!("{text}outputs {}\nlater {:?}", outcome.outputs, outcome.later));
    assert!(outcome.complete);
    assert_eq!(outcome.undecided, ["unsure"]);
}

#[test]
fn a_live_value_is_waited_for_unless_guarded() {
    let (kinds, blueprint) = (
        kinds(),
        blueprint(
            "main:
          let: {a: {ip: '{{resources.a.status.ip}}', name: '{{resources.a.name}}'}}
          resources:
            a: {kind: thing, readyWhen: '{{ne self.status.phase \"Pending\"}}'}
            needs: {kind: thing, spec: {ip: '{{let.a.ip}}'}}
            copes: {kind: thing, spec: {ip: '{{default let.a.ip let.a.name}}'}}
          outputs: {ip: '{{let.a.ip}}'}",
        ),
    );
    let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
    assert_eq!(addresses(&walk.advance()), ["a"]);
    assert!(walk.advance().is_empty());
    for (status, ready) in [(json!(null), false), (json!({"phase": "Pending"}), false), (json!({"phase": "Up"}), true)]
    {
        assert_eq!(walk.ready_when("a", &json!({"status": status})), Some(Ok(ready)));
    }
    walk.settle("a", Known::Live(json!({"name": "n"})));
    let desired = walk.advance();
    assert_eq!((addresses(&desired), &desired[0].spec), (vec!["copes"], &json!({"ip": "n"})));
    assert_eq!(walk.ready_when("copes", &json!({})), None);
    let outcome = walk.outcome();
    let waiting: Vec<_> = outcome.waiting.iter().map(ToString::to_string).collect();
    assert_eq!(waiting, ["needs", "outputs.ip"].map(|at| format!("{at}: waiting for `resources.a.status.ip`")));
    assert!(!outcome.complete && outcome.errors.is_empty());
}

#[test]
fn an_error_is_reported_once_where_it_is() {
    let source = "main:
      let: {bad: '{{params.absent}}'}
      resources: {a: {kind: thing, spec: '{{let.bad}}'}, b: {kind: thing, spec: '{{let.bad}}'}, c: {kind: thing, after: [c]}}";
    let expected = ["c: these need each other: resources.c -> resources.c", "let.bad: `params.absent` has no value"];
    assert_eq!(errors(source, json!({})), expected);
}

#[test]
fn the_text_false_from_a_block_is_false() {
    let source = "main: {resources: {a: {kind: thing, when: '{{#if params.on}}true{{else}}false{{/if}}'}}}";
    for on in [false, true] {
        assert_eq!(plan(&blueprint(source), inputs(json!({"on": on}))).0.len(), usize::from(on));
    }
}

const BINDABLE: &str = "
main:
  let: {users: '{{#each bindings}}{{this.resources.user.status.id}}{{/each}}', bad: '{{params.absent}}'}
  resources:
    server: {kind: thing}
    slow: {kind: thing}
    list: {kind: thing, spec: {users: '{{let.users}}'}}
    nested: {kind: compose, spec: {composition: acl}}
  outputs: {host: '{{resources.server.name}}'}
  binding:
    resources:
      user: {kind: thing, spec: {host: '{{outputs.host}}', key: '{{binding.resources.key.outputs.value}}'}}
      key: {kind: compose, spec: {composition: key}}
    answer:
      credentials: {user: '{{binding.resources.user.name}}', role: '{{binding.params.role}}', tls: '{{not (not resources.server)}}'}
acl:
  resources: {count: {kind: thing, spec: {n: '{{length bindings}}'}}, other: {kind: thing}}
key:
  resources: {secret: {kind: password}}
  outputs: {value: '{{resources.secret.value}}'}
";

#[test]
fn a_binding_needs_only_its_part_of_the_instance() {
    let (kinds, blueprint) = (kinds(), blueprint(BINDABLE));
    let mut instance = Walk::instance(&blueprint, &kinds, inputs(json!({})));
    let binding = json!({"slug": "b", "params": {"role": "ro"}});
    let mut early = instance.binding(binding.clone(), &Secrets::default());
    assert_eq!(addresses(&predict(&mut early, &kinds, "b")), ["key/secret"]);
    assert!(!early.outcome().complete);

    instance.settle("server", Known::Live(json!({"name": "host"})));
    let mut walk = instance.binding(binding, &Secrets::default());
    let desired = predict(&mut walk, &kinds, "b");
    assert_eq!(addresses(&desired), ["key/secret", "user"]);
    assert_eq!(desired[1].depends_on, ["key/secret"]);
    assert_eq!(json!(desired[1].reads), json!([["name"], ["status", "id"]]));
    let outcome = walk.outcome();
    assert!(outcome.complete, "{:?}", outcome.errors);
    assert_eq!(outcome.outputs, json!({"credentials": {"user": "b-user", "role": "ro", "tls": true}}));
}

#[test]
fn bindings_are_applied_once_their_readers_are_settled() {
    let (kinds, blueprint) = (kinds(), blueprint(BINDABLE));
    for readers in [["list", "nested/count"], ["nested/count", "list"]] {
        let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
        for address in readers {
            assert!(!walk.outcome().bindings_applied);
            walk.settle(address, Known::Live(json!({})));
        }
        assert!(walk.outcome().bindings_applied);
    }
}

#[test]
fn projection_keeps_what_is_read() {
    let readable = json!({"a": {"b": 1, "c": 2}, "list": [1, 2], "d": 3});
    let reads: Vec<Vec<String>> = serde_json::from_value(json!([["a", "b"], ["list", "0"], ["gone"]])).unwrap();
    assert_eq!(project(&readable, &reads, &[]), json!({"a": {"b": 1}, "list": [1, 2]}));
    assert_eq!(project(&readable, &[vec![]], &[]), readable);
    assert_eq!(project(&readable, &[], &[]), json!({}));
    let release = json!({"name": "x", "objects": {"Secret": {"a": {"b": 1, "c": 2}, "d": {}}, "Service": {"e": {}}}});
    let reads = [["objects", "Secret", "a", "b"].map(String::from).to_vec()];
    let kept = json!({"objects": {"Secret": {"a": {"b": 1}, "d": null}, "Service": null}});
    assert_eq!(project(&release, &reads, &[("objects", 2)]), kept);
}

#[test]
fn simple_addresses_give_simple_names() {
    assert_eq!(default_name(SLUG, "my-db"), format!("{SLUG}-my-db"));
}

#[test]
fn a_walk_can_move_between_threads() {
    let (kinds, blueprint) = (kinds(), blueprint("main: {}"));
    let walk = std::sync::Arc::new(Walk::instance(&blueprint, &kinds, inputs(json!({}))));
    assert!(std::thread::scope(|scope| scope.spawn(move || walk.outcome().complete).join().unwrap()));
}
