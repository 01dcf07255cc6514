//! `mayChange`, and secrets that all bindings share.

use sutler_catalog::{Catalog, shared_credentials};
use sutler_compositions::kind::{Kind, Kinds};

use crate::{CACHE, load, source};

#[test]
fn may_change_names_keys_of_the_credentials() {
    let with = |list: &str| CACHE.replace("  binding:\n", &format!("  binding:\n    mayChange: {list}\n"));
    let catalog = load(&with("[port]")).unwrap();
    assert_eq!(catalog.services[0].plans[0].revision.binding().unwrap().may_change, ["port"]);
    let told = load(&with("[port, hots]")).unwrap_err().to_string();
    assert!(told.contains("the credentials have no key `hots`") && told.contains("did you mean `host`?"), "{told}");
    assert!(load(&with("['{{plan.memory}}']")).unwrap_err().to_string().contains("cannot be computed"));
    assert!(load(&with("[256Mi]").replace("port: 6379", "'{{plan.memory}}': 1")).is_ok());
}

const CATALOG: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: child}
spec:
  description: A
  composition: child
  parent: {service: server}
  parameters:
    properties:
      size: {type: integer, default: 1}
      login: {default: {}, properties: {user: {type: string, default: a}, pin: {writeOnly: true, default: b}}}
  plans: [{name: a, description: A}]
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: server}
spec: {description: A, composition: server, plans: [{name: a, description: A}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: server}
spec:
  resources: {admin: {password: {}}}
  outputs: {host: h, password: "{{resources.admin.value}}", uri: "x://{{resources.admin.value}}"}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: child}
spec:
  let: {all: {host: h, password: "{{resources.admin.value}}"}}
  resources:
    admin: {password: {}}
    tls: {certificate: {}}
    login: {object: {apiVersion: v1, kind: Secret}}
    chart: {helm: {chart: ./chart, namespace: a}}
    module: {tofu: {module: a}}
    inner: {compose: {composition: server}}
  binding:
    resources:
      own: {password: {}}
      composed: {compose: {composition: server}}
      user: {postgres: {server: {host: h, password: "{{resources.admin.value}}"}, user: {name: "{{binding.slug}}"}}}
      copy: {object: {apiVersion: v1, kind: Secret, stringData: {a: "{{resources.admin.value}}", b: b}}}
    credentials: CREDENTIALS
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec: {secrets: {cloud: {secretRef: {name: a}}}}
"#;

/// The keys that a revision alone gives away, and those that the whole catalog does.
fn shared(credentials: &str) -> (Vec<String>, Vec<String>) {
    let real = [
        sutler_database_provider::kinds(),
        sutler_kube_provider::kinds(),
        sutler_helm_provider::kinds(),
        sutler_tofu_provider::kinds(),
    ];
    let password = Kind::generated("password", || serde_json::json!({}));
    let lenient = |kind| Kind { schema: password.schema, ..kind };
    let kinds: Kinds = real.into_iter().flatten().chain([password.clone()]).map(lenient).collect();
    let catalog = Catalog::load(&source(&CATALOG.replace("CREDENTIALS", credentials)), &kinds);
    let catalog = catalog.unwrap_or_else(|faults| panic!("{faults}"));
    let of_catalog = catalog.shared_credentials(&kinds).remove("child").unwrap_or_default();
    (shared_credentials(&catalog.services[0].plans[0].revision, &kinds), Vec::from_iter(of_catalog))
}

#[test]
fn a_secret_that_all_bindings_get_is_found() {
    for (expression, is_shared) in [
        ("urlencode resources.admin.value", true),
        ("let.all.password", true),
        ("let.all.host", false),
        ("resources.tls.key", true),
        ("resources.tls.ca", false),
        ("secrets.cloud.id", true),
        ("secrets.cloud.[ca.crt]", false),
        ("params.login.pin", true),
        ("json params.login", true),
        ("params.login.user", false),
        ("params.size", false),
        ("parent.outputs.password", true),
        ("parent.outputs.host", false),
        ("b64dec resources.login.object.data.a", true),
        ("b64dec resources.login.object.data.host", false),
        ("resources.login.object.metadata.name", false),
        ("resources.chart.objects.Secret.a.data.b", true),
        ("resources.chart.objects.Service.a.spec.clusterIP", false),
        ("resources.module.outputs.secret_access_key", true),
        ("resources.module.outputs.bucket", false),
        ("resources.inner.outputs.uri", true),
        ("resources.inner.outputs.host", false),
        ("binding.resources.own.value", false),
        ("binding.resources.composed.outputs.password", false),
        ("binding.resources.user.name", false),
        ("binding.resources.copy.object.stringData.a", true),
        ("binding.resources.copy.object.stringData.b", false),
    ] {
        let expected = Vec::from_iter(is_shared.then(|| "uri".to_owned()));
        let found = shared(&format!("{{port: 1, uri: 'x://{{{{{expression}}}}}@h'}}"));
        assert_eq!(found, (expected.clone(), expected), "{expression}");
    }
    assert_eq!(shared("'{{let.all}}'").0, ["password"]);
    assert_eq!(shared("'{{merge let.all (dict a=1)}}'").0, ["*"]);
    assert_eq!(shared("{a: '{{parent.outputs.uri}}'}").1, ["a"]);
}
