use sutler_tests::{cluster::apply, wait::eventually};

use super::*;

const FAILING_JOB: &str = r#"
    migration:
      disposable: true
      after: [settings]
      object:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: "{{instance.slug}}", namespace: "{{env.namespace}}"}
        spec:
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers: [{name: job, image: localhost/redis, imagePullPolicy: Never, command: [sh, -c, exit 3]}]
"#;

/// An update that has it waits until the test opens the instance's gate.
const GATE: &str = r#"
    gate:
      when: "{{eq params.color 'red'}}"
      observe: true
      object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{instance.slug}}-gate", namespace: "{{env.namespace}}"}}
"#;

async fn open_gates(namespace: &str, slugs: &[String]) {
    let gate =
        |slug| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {slug}-gate, namespace: {namespace}}}}}");
    apply(&slugs.iter().map(|slug| format!("---\n{}\n", gate(slug))).collect::<String>()).await;
}

fn saying(greeting: &str) -> String {
    SERVICE.replace("hello", greeting)
}

async fn latest(broker: &Broker) -> Value {
    json(broker, "rollouts app").await[0].clone()
}

/// How often each instance has been updated, in ascending order.
async fn updates(broker: &Broker) -> Vec<u64> {
    let generation =
        |it: &Value| text(&it["lastOperation"]["operation"]).rsplit('.').next().unwrap().parse::<u64>().unwrap();
    let mut updates: Vec<_> = items(&json(broker, "list").await).iter().map(|it| generation(it) - 1).collect();
    updates.sort();
    updates
}

#[tokio::test]
async fn a_broken_revision_touches_one_of_twenty() {
    let namespace = Namespace::new().await;
    let broker = builder(Store::Sqlite, &namespace, SERVICE, "").start().await;
    create_many(&broker, 20).await;
    let before = objects(&namespace, "configmaps").await;
    broker.edit_catalog(CATALOG, &(saying("broken") + FAILING_JOB)).await;
    let said = refusal(&broker, "rollout app").await;
    assert_says(&said, "migration:");
    assert_says(&said, "the change was rolled back");
    let after = objects(&namespace, "configmaps").await;
    assert_eq!(after.iter().filter(|(name, map)| before[*name] != **map).count(), 1);
    assert_eq!(greetings(&namespace).await, ["hello"; 20]);
    assert_eq!(updates(&broker).await, [vec![0; 19], vec![1]].concat());
    assert_eq!(items(&json(&broker, "list --state ready").await).len(), 20);
    assert!(objects(&namespace, "jobs").await.is_empty());
}

#[tokio::test]
async fn a_rollout_keeps_to_its_preview_and_can_go_back() {
    let namespace = Namespace::new().await;
    let broker = builder(Store::Sqlite, &namespace, SERVICE, "").start().await;
    create_many(&broker, 3).await;
    let first = text(&json(&broker, "revisions app").await[1]["revision"]);
    let fingerprint = async || text(&run(&broker, "preview -o json").await.json()["services"][0]["fingerprint"]);
    broker.edit_catalog(CATALOG, &saying("two")).await;
    let previewed = fingerprint().await;
    broker.edit_catalog(CATALOG, &saying("three")).await;
    assert_says(
        &refusal(&broker, &format!("rollout app --fingerprint {previewed}")).await,
        "no longer the one previewed",
    );
    let previewed = fingerprint().await;
    run(&broker, r#"update app-0 -c {"color":"blue"}"#).await.ok();
    assert_says(
        &refusal(&broker, &format!("rollout app --fingerprint {previewed}")).await,
        "no longer the one previewed",
    );
    assert_eq!(greetings(&namespace).await, ["hello"; 3]);

    run(&broker, "pause app-1").await.ok();
    assert_says(&run(&broker, "rollout app").await.ok(), "Skipped, as it is paused: app-1");
    assert_eq!(greetings(&namespace).await, ["hello", "three", "three"]);
    run(&broker, "resume --all").await.ok();
    run(&broker, "rollout app").await.ok();
    assert_says(&run(&broker, "rollout app").await.ok(), "there already");

    assert_says(&refusal(&broker, "rollout app --to 0123456789").await, "no revision '0123456789'");
    assert_eq!(run(&broker, &format!("preview --service app --to {}", &first[..12])).await.code, Some(2));
    run(&broker, &format!("rollout app --to {}", &first[..12])).await.ok();
    assert_eq!(greetings(&namespace).await, ["hello"; 3]);
}

#[tokio::test]
async fn a_rollout_survives_a_crash_and_waits_for_a_busy_instance() {
    let namespace = Namespace::new().await;
    let mut broker = builder(Store::Kubernetes, &namespace, &format!("{SERVICE}{GATE}"), "").start().await;
    let mut slugs = Vec::new();
    for number in 0..5 {
        slugs.push(create(&broker, &format!(r#"app small app-{number} -c {{"color":"blue"}}"#)).await);
    }
    run(&broker, r#"update app-4 -c {"color":"red"} --no-wait"#).await.ok();
    broker.edit_catalog(CATALOG, &(saying("new") + &GATE.replace("when:", "# "))).await;
    run(&broker, "rollout app --batch 2 --no-wait").await.ok();
    let is_moving = async |broker: &Broker, names: &[&str]| {
        let moving = || async {
            items(&latest(broker).await["moving"]).iter().map(|it| text(&it["name"])).eq(names.iter().copied())
        };
        eventually(&format!("{names:?} are moving"), moving).await;
    };
    is_moving(&broker, &["app-0"]).await;
    assert_says(&refusal(&broker, "rollout app").await, "is under way");
    open_gates(&namespace, &slugs[..1]).await;
    is_moving(&broker, &["app-1", "app-2"]).await;

    broker.restart().await;
    open_gates(&namespace, &slugs[1..4]).await;
    eventually("it waits", || async { text(&latest(&broker).await["message"]).starts_with("waiting") }).await;
    open_gates(&namespace, &slugs[4..]).await;
    assert_says(&run(&broker, "rollout app --watch").await.ok(), "succeeded. 5 of 5 instances moved");
    assert_eq!(greetings(&namespace).await, ["new"; 5]);
    assert_eq!(updates(&broker).await, [1, 1, 1, 1, 2]);
}

#[tokio::test]
async fn an_automatic_rollout_allows_nothing_and_does_not_insist() {
    let namespace = Namespace::new().await;
    let automatic = |catalog: String| catalog.replace("  composition: app", "  composition: app\n  rollout: automatic");
    let mut broker = builder(Store::Sqlite, &namespace, &automatic(saying("one")), "").start().await;
    create_many(&broker, 2).await;
    let ends = async |broker: &Broker, number: u64, state: &str| {
        let ended =
            || async { Some(latest(broker).await).filter(|it| it["number"] == number && it["state"] != "running") };
        let rollout = eventually(&format!("rollout {number} ends"), ended).await;
        assert_eq!(rollout["state"], state, "{rollout}");
        rollout
    };
    broker.edit_catalog(CATALOG, &automatic(saying("two"))).await;
    ends(&broker, 1, "succeeded").await;
    broker.edit_catalog(CATALOG, &automatic(saying("two").replace("-settings", "-renamed"))).await;
    assert_says(&text(&ends(&broker, 2, "failed").await["message"]), "--allow settings");
    broker.edit_catalog(CATALOG, &automatic(saying("broken") + FAILING_JOB)).await;
    ends(&broker, 3, "failed").await;
    // A start looks for work at once, so a second attempt would take the next number.
    broker.restart().await;
    run(&broker, "pause app-0").await.ok();
    broker.edit_catalog(CATALOG, &automatic(saying("three"))).await;
    assert_eq!(ends(&broker, 4, "succeeded").await["skippedCount"], 1);
    run(&broker, "resume app-0").await.ok();
    ends(&broker, 5, "succeeded").await;
    assert_eq!(greetings(&namespace).await, ["three"; 2]);
    assert_eq!(updates(&broker).await, [2, 3]);
}

#[tokio::test]
async fn unused_revisions_are_collected_and_ways_back_are_kept() {
    let namespace = Namespace::new().await;
    let level = |level: &str| CHART_SETTINGS.replace("low", level);
    let builder = builder(Store::Kubernetes, &namespace, &format!("{SERVICE}{RELEASE}"), &level("first"));
    let leader = builder.flag("--collect-after=2s").start().await;
    let slug = create(&leader, "app small kept").await;
    let first = text(&json(&leader, "explain kept").await["instance"]["revision"]);
    let mut replica = leader.replica().await;
    replica.edit_catalog(TEMPLATE, &level("passing")).await;
    create(&replica, "app small passing").await;
    run(&replica, "delete passing").await.ok();
    leader.edit_catalog(TEMPLATE, &level("last")).await;
    eventually("the rollout has the last catalog", || async { run(&leader, "preview").await.stdout.contains("last") })
        .await;
    run(&leader, "rollout app").await.ok();

    let stored = async |count: usize| {
        let counts = async || {
            (
                objects(leader.namespace(), "revisions.sutler.dev").await.len(),
                objects(leader.namespace(), "blobs.sutler.dev").await.len(),
            )
        };
        eventually(&format!("{count} revisions and folders are stored"), || async {
            Some(counts().await).filter(|it| *it == (count, count))
        })
        .await
    };
    stored(2).await;
    // The replica has stored this revision before, and must not take it to be there still.
    replica.edit_catalog(TEMPLATE, &level("passing")).await;
    eventually("the replica has the catalog", || async { run(&replica, "preview").await.stdout.contains("passing") })
        .await;
    create(&replica, "app small again").await;
    stored(3).await;
    replica.kill();
    run(&leader, &format!("rollout app --to {first}")).await.ok();
    assert_eq!(objects(&namespace, "configmaps").await[&format!("{slug}-inner")]["data"]["level"], "first");
}
