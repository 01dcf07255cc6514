//! examples/bucket-app, with a file in the place of the bucket. `hosted_bucket` covers AWS itself.

use std::fs;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};
use sutler_tests::{cluster, repo_root, tofu};

const STAND_IN: &str = r#"
variable "name" { type = string }
variable "tags" { type = map(string) }
variable "file" { type = string }

resource "local_file" "bucket" {
  filename = var.file
  content  = jsonencode({ name = var.name, tags = var.tags })
}

output "name" { value = jsondecode(local_file.bucket.content).name }
"#;

const ENVIRONMENT: &str = "
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values: {company: example, providers: {}}
  secrets:
    aws: {env: {TF_VAR_file: BUCKET_FILE}}
";

#[tokio::test]
async fn a_release_is_given_its_bucket_and_both_share_name_and_tags() {
    let cloud = tempfile::TempDir::new().unwrap();
    let file = cloud.path().join("bucket");
    let example = |path: &str| fs::read_to_string(repo_root().join("examples/bucket-app").join(path)).unwrap();
    let broker = ["catalog.yaml", "chart/Chart.yaml", "chart/templates/settings.yaml"]
        .into_iter()
        .fold(tofu::broker(), |broker, path| broker.file(path, &example(path)))
        .file("bucket/main.tf", STAND_IN)
        .file("environment.yaml", ENVIRONMENT)
        .env("BUCKET_FILE", &file)
        .with_cluster()
        .start()
        .await;
    let instance = broker.osb().instance("one", "gallery", "standard");
    instance.provision(json!({"stage": "production"})).await.succeeded();

    let bucket: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(bucket["tags"], json!({"company": "example", "service": "gallery", "stage": "production"}));
    let name = bucket["name"].as_str().unwrap();
    let slug = name.strip_prefix("example-production-").unwrap();
    let maps = Api::<ConfigMap>::namespaced(cluster::client().await, slug);
    let settings = json!(maps.get(name).await.unwrap());
    assert_eq!(settings["data"]["BUCKET"], name);
    for (key, value) in bucket["tags"].as_object().unwrap() {
        assert_eq!(&settings["metadata"]["labels"][key], value);
    }

    instance.deprovision().await.succeeded();
    assert!(!file.exists() && maps.get_opt(name).await.unwrap().is_none());
}
