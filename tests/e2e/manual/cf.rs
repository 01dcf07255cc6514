//! Cloud Foundry is not here. `cf` is a stand-in that notes its arguments, which are then carried out against a broker.

use std::collections::HashMap;

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::{Instance, Osb},
};

use super::{pages::example, shell::Shell};

/// An instance's GUID is its name.
pub fn with_cf(shell: Shell) -> Shell {
    shell.link("services", "services").stand_in("cf", r#"case $1 in service) echo "$2" ;; curl) cat page.json ;; esac"#)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Orders {
    Placed,
    /// Checked against the schemas that the broker publishes, and rendered from `services/`.
    Rendered,
}

/// Runs the script, and gives the credentials of the bindings that were placed.
pub async fn run(shell: &Shell, script: &str, osb: &Osb, orders: Orders) -> Vec<Value> {
    shell.run(script).await;
    let catalog = osb.catalog().await;
    let named = |list: &Value, name: &str| {
        let found = list.as_array().unwrap().iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("the broker does not offer {name}")).clone()
    };
    let (mut instances, mut credentials) = (HashMap::<String, Instance>::new(), Vec::new());
    for call in shell.calls() {
        let mut words: Vec<_> = call.iter().skip(1).map(String::as_str).filter(|word| *word != "--wait").collect();
        let given = words.iter().position(|word| *word == "-c").map_or("{}", |at| words.split_off(at)[1]);
        let parameters: Value = serde_json::from_str(given).unwrap();
        let check = |instance: &Instance, schema: &str| {
            let plan = named(&named(&catalog["services"], &instance.service)["plans"], &instance.plan);
            let schema = plan.pointer(&format!("/schemas/{schema}/parameters"));
            assert!(schema.map_or(given == "{}", |schema| jsonschema::is_valid(schema, &parameters)), "{call:?}");
        };
        let render = async |it: &Instance| {
            shell.write("given.json", given);
            shell.run(&format!("sutler render services {} {} -c @given.json", it.service, it.plan)).await;
        };
        match (&words[..], orders) {
            (&["create-service", service, plan, name], _) => {
                let instance = osb.instance(name, service, plan);
                check(&instance, "service_instance/create");
                match orders {
                    Orders::Placed => drop(instance.provision(parameters.clone()).await.succeeded()),
                    Orders::Rendered => render(&instance).await,
                }
                instances.insert(name.to_owned(), instance);
            }
            (&["bind-service", app, name], Orders::Placed) => {
                credentials.push(instances[name].bind(app, parameters.clone()).await.credentials());
            }
            (&["bind-service", _, name], _) => check(&instances[name], "service_binding/create"),
            (&["update-service", name], Orders::Rendered) => {
                check(&instances[name], "service_instance/update");
                render(&instances[name]).await;
            }
            (&["delete-service", name] | &["service", name, "--guid"], Orders::Rendered) => {
                assert!(instances.contains_key(name), "{call:?}");
            }
            (&["create-service-broker" | "update-service-broker", _, username, password, url], _) => {
                assert_eq!(url, osb.url);
                osb.clone().with_login(username, password).catalog().await;
            }
            (&["enable-service-access", service], _) => drop(named(&catalog["services"], service)),
            (&["create-security-group", _, file], _) => {
                assert_eq!(serde_json::from_str::<Value>(&shell.read(file)).unwrap()[0]["protocol"], json!("tcp"));
            }
            (&["bind-running-security-group" | "restage", _], _) => {}
            _ => panic!("the stand-in does not know {call:?}"),
        }
    }
    credentials
}

#[tokio::test]
async fn the_orders_of_the_shipped_services_fit_their_catalog() {
    let broker = Broker::on(Store::Sqlite).catalog("services").start().await;
    let script = [
        &*example("docs/services/redis.md", "cf create-service"),
        &example("docs/services/mariadb.md", "cf create-service"),
        &example("docs/services/bucket.md", "cf create-service"),
        &example("docs/services/bucket.md", "cf update-service"),
    ];
    run(&with_cf(Shell::new()), &script.concat(), &broker.osb(), Orders::Rendered).await;
}
