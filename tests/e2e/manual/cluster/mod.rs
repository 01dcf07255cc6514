//! Examples that need Kubernetes.

mod ways_in;

use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::Osb,
    cluster::{ControlPlane, Namespace, kubeconfig, kubectl},
    free_port,
    sql::{Session, SqlServer},
    wait::eventually,
};

use super::{
    cf::{self, Orders, with_cf},
    pages::{example, read},
    shell::{Shell, assert_holds},
};
use crate::local::{assert_refused, write};

#[tokio::test]
async fn the_readmes_service_gives_each_binding_a_login_of_its_own() {
    let broker = Broker::on(Store::Kubernetes).file("catalog.yaml", &example("README.md", "kind: Service"));
    let broker = ["Chart.yaml", "values.yaml", "templates/redis.yaml"].iter().fold(broker, |broker, name| {
        let text = read(format!("examples/cache/chart/{name}")).replace("docker.io/library/redis:7", "localhost/redis");
        broker.file(&format!("chart/{name}"), &text)
    });
    let broker = broker.start().await;
    let instance = broker.osb().instance("sessions", "cache", "small");
    let ordered = instance.provision(json!({})).await;
    let slug = broker.cli(["list", "-o=json"]).await.json()[0]["slug"].as_str().unwrap().to_owned();
    let home = Namespace { name: slug };
    ordered.succeeded();
    let kept = instance.bind("app", json!({})).await.credentials();
    let revoked = instance.bind("revoked", json!({})).await.credentials();
    let password = |credentials: &Value| credentials["uri"].as_str()?.split([':', '@']).nth(2).map(str::to_owned);
    assert_ne!(password(&kept), password(&revoked));
    eventually("Redis answers", || write(&revoked)).await;
    instance.unbind("revoked").await.succeeded();
    assert_refused(&revoked).await;

    // Sutler is paused, so the new pod has only its own disk to know the users from.
    broker.cli(["pause", "sessions"]).await.ok();
    kubectl(["delete", "pods", "--all", "-n", &home]).await;
    eventually("Redis is back", || write(&kept)).await;
    assert_refused(&revoked).await;
    assert_refused(&json!({"uri": format!("redis://redis.{home}.svc")})).await;

    let shell = Shell::new().env("KUBECONFIG", kubeconfig());
    let listed = shell.run(&example("docs/state.md", "kubectl get").fill("NAMESPACE", broker.namespace())).await;
    assert_holds(&listed, &["composite.sutler.dev/", "binding.sutler.dev/"]);
}

#[tokio::test]
async fn the_steps_for_cloud_foundry_start_a_broker_that_can_be_registered() {
    let (home, port) = (Namespace::new().await, free_port());
    let shell = with_cf(Shell::new()).link("cluster.yaml", kubeconfig());
    let shell = shell.env("SUTLER_NAMESPACE", home.name()).env("SUTLER_CLAIM_NAMESPACES", home.name());
    let tls = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    shell.write("tls.crt", &tls.cert.pem());
    shell.write("tls.key", &tls.signing_key.serialize_pem());
    shell.write("site.yaml", &example("docs/cloud-foundry.md", "kind: Environment"));
    let serve = example("docs/cloud-foundry.md", "sutler serve").fill(":8443", format!("127.0.0.1:{port}"));
    let _broker = shell.start(&serve, "listening").await;

    let (url, printed) = (format!("https://localhost:{port}"), shell.read("printed"));
    let password = printed.lines().next().unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([Certificate::from_der(tls.cert.der()).unwrap()]);
    let osb = Osb::new(&url).with_client(client.build().unwrap()).with_login("cf", password);
    let register = example("docs/cloud-foundry.md", "cf create-service-broker").fill("PASSWORD", password);
    let register = register.fill("https://sutler.example.com:8443", &url);
    let script = [&*register, &example("docs/cloud-foundry.md", "cf bind-service")].concat();
    cf::run(&shell, &script, &osb, Orders::Rendered).await;
    let rendered = shell.run("sutler render services redis small-standard --environment site.yaml").await;
    assert_holds(&rendered, &["type: LoadBalancer"]);
}

#[tokio::test]
async fn a_postgresql_server_is_prepared_named_and_ordered_from() {
    let server = SqlServer::postgres().await;
    let address = format!("localhost, port: {}, ca: {}", server.port, json!(server.ca));
    let site = example("docs/services/postgres.md", "kind: Environment").fill("db.example.com", address);
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog("services").side_file("site.yaml", &site);
    let broker = broker.flag("--environment=site.yaml").start().await;
    let shell = with_cf(Shell::new()).env("KUBECONFIG", kubeconfig());
    let shell = shell.env("PGHOST", "127.0.0.1").env("PGPORT", server.port.to_string());
    let shell = shell.env("PGUSER", "postgres").env("PGPASSWORD", SqlServer::PASSWORD);
    let in_home = format!("-n {}", broker.namespace());
    shell.write("postgres.env", "user=sutler\npassword=a-password\n");
    // Without a terminal, psql reads the password from standard input.
    let typed = r"printf 'a-password\na-password\n' | setsid --wait psql";
    shell.run(&example("docs/services/postgres.md", "psql").fill("psql", typed).fill("-n sutler", &in_home)).await;
    let mut superuser = Session::open(&server.uri("postgres", SqlServer::PASSWORD, "postgres")).await;
    superuser.run(&example("docs/kinds/postgres.md", "REVOKE")).await;

    let order = example("docs/services/postgres.md", "cf create-service");
    let credentials = cf::run(&shell, &order, &broker.osb(), Orders::Placed).await.remove(0);
    assert_holds(&Session::bound(&credentials).await.refusal("CREATE TABLE t (i INT)").await, &["permission denied"]);
    let [user, password] = ["username", "password"].map(|key| credentials[key].as_str().unwrap());
    assert_holds(
        &Session::try_open(&server.uri(user, password, "postgres")).await.err().unwrap(),
        &["permission denied"],
    );
}

#[tokio::test]
async fn the_login_for_buckets_is_the_secret_that_the_catalog_reads() {
    let (home, shell) = (Namespace::new().await, Shell::new().env("KUBECONFIG", kubeconfig()));
    shell.write("aws.env", "AWS_ACCESS_KEY_ID=an-id\r\nAWS_SECRET_ACCESS_KEY=a-key\r\n");
    shell.run(&example("docs/services/bucket.md", "kubectl").fill("-n sutler", format!("-n {home}"))).await;
    assert_holds(&read("services/environment.yaml"), &["{secretRef: {name: aws-login}}"]);
    let data = shell.run(&format!("kubectl -n {home} get secret aws-login -o jsonpath={{.data}}")).await;
    assert_eq!(data, r#"{"AWS_ACCESS_KEY_ID":"YW4taWQ=","AWS_SECRET_ACCESS_KEY":"YS1rZXk="}"#);
}

/// On an API server without nodes. `cluster::image` builds the image and runs the chart's pods.
#[tokio::test]
async fn the_chart_is_installed_and_upgraded() {
    let plane = ControlPlane::start().await;
    let shell = Shell::new().env("KUBECONFIG", plane.kubeconfig()).link("deploy", "deploy").stand_in("docker", "");
    let image = "kubectl get deployment sutler -n sutler -o 'jsonpath={..image}'";
    shell.run(&example("docs/operations.md", "helm install").fill("REGISTRY", "localhost")).await;
    assert_eq!(shell.run(image).await, shell.calls()[1][2], "the image that was pushed");
    shell.run(&example("docs/operations.md", "helm upgrade").fill("TAG", "next")).await;
    assert_eq!(shell.run(image).await, "localhost/sutler:next");
}
