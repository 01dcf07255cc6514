use super::*;

const MODULE: &str = r#"
variable "name" { type = string }
variable "admin_password" { sensitive = true }
variable "size" {
  type        = string
  description = "How large: {{it}} is"
  validation {
    condition     = contains(["small", "large"], var.size)
    error_message = "Pick one."
  }
}
variable "zones" {
  type    = list(number)
  default = [1, 2]
}
variable "note" {
  type    = string
  default = null
}
resource "terraform_data" "it" { input = "${var.name}-${var.size}" }
output "address" { value = terraform_data.it.output }
output "note" { value = var.note }
"#;

async fn from_module() -> Shell {
    let shell = Shell::new().env("SUTLER_OFFLINE", "false").env("SUTLER_TOFU_ENV_TF_CLI_CONFIG_FILE", "/dev/null");
    let shell = shell.link("bin/tofu", sutler_tests::tofu::installed("tofu/bin/tofu"));
    shell.write("queue/main.tf", &MODULE.replace('\n', "\r\n"));
    for file in ["terraform.tfstate", "terraform.tfvars", ".env"] {
        shell.write(&format!("queue/{file}"), "a secret");
    }
    shell.run("sutler init catalog --from-module queue").await;
    shell
}

#[tokio::test]
async fn variables_become_parameters_and_outputs_credentials() {
    let shell = from_module().await;
    assert_eq!(shell.run("ls -A catalog/module").await, "main.tf\n");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&shell.read("catalog/catalog.yaml")).unwrap();
    let properties = json!({
        "note": {"type": "string"},
        "size": {"type": "string", "description": "How large: {{it}} is", "enum": ["small", "large"]},
        "zones": {"type": "array", "items": {"type": "number"}, "default": [1, 2]},
    });
    assert_eq!(documents[0]["spec"]["parameters"], json!({"required": ["size"], "properties": properties}));
    assert_eq!(shell.run("sutler check catalog").await, "No faults in 1 service with 1 plan.\n");

    edit(
        &shell,
        "catalog/tests.yaml",
        "live: {}",
        r#"live: {run: [sh, -c, 'test "$CREDENTIAL_ADDRESS" = "$INSTANCE_SLUG-small"']}"#,
    );
    let broker = sutler_tests::tofu::broker().catalog(shell.path("catalog")).start().await;
    let tested = broker.cli(["test", "--live", shell.path("catalog").to_str().unwrap()]).await.ok();
    assert_holds(&tested, &["ok   queue (live)", "ordered, bound, no backup", "deleted"]);
}

#[tokio::test]
async fn check_finds_what_the_module_would_refuse() {
    let shell = from_module().await;
    assert_holds(
        &fault(&shell, "optional resources.module.outputs.address", "resources.module.outputs.adress").await,
        &["did you mean `address`?"],
    );
    let misspelt = fault(&shell, "size: \"{{", "sise: \"{{").await;
    assert_holds(&misspelt, &["no variable `sise`", "`size` has no default"]);
    edit(&shell, "catalog/module/main.tf", "${var.name}", "${var.nmae}");
    assert_holds(&failure(&shell, "sutler check catalog").await, &["main.tf: line 20", "nmae"]);
    assert_holds(&shell.run("sutler check catalog --offline").await, &["`tofu validate` is not run offline"]);
}
