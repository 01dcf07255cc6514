//! A program that prints parts of a secret does not get them past Sutler.

use super::*;

#[tokio::test]
async fn parts_of_a_secret_reach_neither_polls_nor_logs_nor_the_audit_trail() {
    const TOKEN: &str = "q7Zr2mXw9KpL4vTb8NcY3hJd6GsF1aWe5UoR0iEx";
    let script = r#"echo "rejected: $(echo "$TOKEN" | cut -c1-20)... and ...$(echo "$TOKEN" | cut -c21- | tr a-z A-Z)" >&2; exit 1"#;
    let client = json!({"process": {"command": ["sh", "-c", script], "env": {"TOKEN": "{{secrets.api.token}}"}}});
    let catalog = service("client", json!({}), json!({"resources": {"client": client}}))
        + &document("Environment", "default", &json!({"secrets": {"api": {"env": {"token": "API_TOKEN"}}}}));
    let broker = serving(&catalog).env("API_TOKEN", TOKEN).start().await;

    let poll = broker.osb().instance("it", "client", "small").provision(json!({})).await.failed();
    let audit = until_prints(&broker, "audit it", "rejected: ").await;
    for text in [poll, audit, run(&broker, "explain it -o json").await.ok(), broker.log()] {
        assert_has(&text, &["rejected: "]);
        for start in 0..=TOKEN.len() - 8 {
            assert!(!text.to_lowercase().contains(&TOKEN[start..start + 8].to_lowercase()), "{text}");
        }
    }
}
