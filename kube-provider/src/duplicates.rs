//! Lists with a repeated key, which Kubernetes takes from Helm 3 and refuses in a server-side apply. Each is rewritten
//! to a list that has the same effect.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    Ref,
    fields::{items, text},
};

const POD_SPECS: [&str; 3] = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];
const CONTAINERS: [&str; 2] = ["/containers", "/initContainers"];
const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

fn list<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Vec<Value>> {
    value.pointer_mut(pointer)?.as_array_mut()
}

pub(crate) fn merge(object: &mut Value) {
    if Ref::of(object).is_custom() {
        return;
    }
    if let Some(finalizers) = list(object, "/metadata/finalizers") {
        keep_first(finalizers, Value::to_string);
    }
    merge_references(object, "/secrets");
    merge_references(object, "/imagePullSecrets");
    for pointer in POD_SPECS {
        let Some(pod) = object.pointer_mut(pointer) else { continue };
        merge_references(pod, "/imagePullSecrets");
        list(pod, "/hostAliases").into_iter().for_each(merge_host_aliases);
        for containers in CONTAINERS {
            for container in list(pod, containers).into_iter().flatten() {
                list(container, "/env").into_iter().for_each(merge_env);
                merge_ports(container);
            }
        }
    }
}

fn keep_first(list: &mut Vec<Value>, key: impl Fn(&Value) -> String) {
    let mut seen = HashSet::new();
    list.retain(|item| seen.insert(key(item)));
}

/// One without a name refers to nothing.
fn merge_references(value: &mut Value, pointer: &str) {
    if let Some(references) = list(value, pointer) {
        references.retain(|reference| !reference["name"].is_null());
        keep_first(references, |reference| reference["name"].to_string());
    }
}

fn merge_host_aliases(aliases: &mut Vec<Value>) {
    for alias in std::mem::take(aliases) {
        match aliases.iter_mut().find(|first| first["ip"] == alias["ip"] && first.is_object()) {
            Some(first) => {
                first["hostnames"] = [items(first, "/hostnames"), items(&alias, "/hostnames")].concat().into()
            }
            None => aliases.push(alias),
        }
    }
}

/// The last one counts. An earlier one that is read by `$(NAME)` in between stays, under another name.
fn merge_env(env: &mut Vec<Value>) {
    for index in (0..env.len()).rev() {
        let name = text(&env[index], "/name").to_owned();
        let Some(gap) = env[index + 1..].iter().position(|it| it["name"] == name) else { continue };
        let (reference, renamed) = (format!("$({name})"), format!("{name}_{index}_SHADOWED"));
        let readers = env[index + 1..=index + 1 + gap].iter_mut().filter(|it| text(it, "/value").contains(&reference));
        let mut is_read = false;
        for reader in readers {
            reader["value"] = text(reader, "/value").replace(&reference, &format!("$({renamed})")).into();
            is_read = true;
        }
        if is_read {
            // An even earlier one is read up to here.
            env[index]["name"] = renamed.into();
        } else {
            env.remove(index);
        }
    }
}

fn port_key(port: &Value) -> String {
    format!("{}/{}", port["containerPort"], port["protocol"].as_str().unwrap_or("TCP"))
}

/// The names that go with the repeated ports, each with its number.
fn dropped_names(container: &Value) -> Vec<(Value, Value)> {
    let mut seen = HashSet::new();
    let repeated = items(container, "/ports").iter().filter(|port| !seen.insert(port_key(port)));
    repeated.filter(|it| it["name"].is_string()).map(|it| (it["name"].clone(), it["containerPort"].clone())).collect()
}

fn use_number(port: Option<&mut Value>, names: &[(Value, Value)]) {
    if let Some(port) = port
        && let Some((_, number)) = names.iter().find(|(name, _)| name == port)
    {
        *port = number.clone();
    }
}

fn merge_ports(container: &mut Value) {
    let names = dropped_names(container);
    for handler in HANDLERS.iter().filter(|_| !names.is_empty()) {
        for action in ["httpGet", "tcpSocket"] {
            use_number(container.pointer_mut(&format!("{handler}/{action}/port")), &names);
        }
    }
    list(container, "/ports").into_iter().for_each(|ports| keep_first(ports, port_key));
}

/// Points the Services at the numbers of the ports whose names `merge` is going to drop.
pub fn retarget_services(objects: &mut [Value]) {
    let workloads = objects.iter().filter(|object| !Ref::of(object).is_custom());
    let pods = workloads.map(|object| object.pointer("/spec/template").unwrap_or(object));
    let renamed = |pod: &Value| {
        let names: Vec<_> = items(pod, "/spec/containers").iter().flat_map(dropped_names).collect();
        (!names.is_empty()).then(|| (pod["metadata"]["labels"].clone(), names))
    };
    for (labels, names) in pods.filter_map(renamed).collect::<Vec<_>>() {
        let selects = |selector: &Value| selector.as_object().is_some_and(|it| it.iter().all(|(k, v)| labels[k] == *v));
        for service in objects.iter_mut().filter(|it| Ref::of(it).is("Service") && selects(&it["spec"]["selector"])) {
            for port in list(service, "/spec/ports").into_iter().flatten() {
                use_number(port.get_mut("targetPort"), &names);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// What a container sees of `A`, `B` and `C`.
    fn environment(env: &[Value]) -> BTreeMap<String, String> {
        let mut seen = BTreeMap::<String, String>::new();
        for variable in env {
            let expand = |value: String, (name, known): (&String, &String)| value.replace(&format!("$({name})"), known);
            // What is undefined stays as written, and is never expanded later.
            let value = seen.iter().fold(text(variable, "/value").to_owned(), expand).replace('$', "?");
            seen.insert(text(variable, "/name").into(), value);
        }
        seen.retain(|name, _| name.len() == 1);
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_merged_env_has_no_repeats_and_the_same_effect(
            given in prop::collection::vec(("[ABC]", r"[0-9](\$\([ABC]\)){0,2}"), 0..8),
        ) {
            let given: Vec<_> = given.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            let mut merged = given.clone();
            merge_env(&mut merged);
            prop_assert_eq!(merged.iter().map(|it| text(it, "/name")).collect::<HashSet<_>>().len(), merged.len());
            prop_assert_eq!(environment(&merged), environment(&given));
        }
    }

    #[test]
    fn what_named_a_repeated_port_gets_its_number() {
        let (http, metrics) =
            (json!({"name": "http", "containerPort": 80}), json!({"name": "metrics", "containerPort": 80}));
        let udp = json!({"name": "quic", "containerPort": 80, "protocol": "UDP"});
        let container = json!({"ports": [http, metrics, udp], "livenessProbe": {"httpGet": {"port": "metrics"}}});
        let service = |app: &str| {
            json!({"apiVersion": "v1", "kind": "Service",
                "spec": {"selector": {"app": app}, "ports": [{"targetPort": "metrics"}, {"targetPort": "http"}]}})
        };
        let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}});
        let mut objects = [json!({"apiVersion": "apps/v1", "spec": {"template": pod}}), service("a"), service("b")];
        retarget_services(&mut objects);
        merge(&mut objects[0]);
        let merged = json!({"ports": [http, udp], "livenessProbe": {"httpGet": {"port": 80}}});
        assert_eq!(objects[0]["spec"]["template"]["spec"]["containers"][0], merged);
        assert_eq!(objects[1]["spec"]["ports"], json!([{"targetPort": 80}, {"targetPort": "http"}]));
        assert_eq!(objects[2], service("b"));
    }
}
