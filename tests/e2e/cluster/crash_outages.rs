//! The store is away, full, or has forgotten where a watch was. Nothing is lost, and the answers are honest.

use std::{
    fs,
    io::Write,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::json;
use sutler_tests::{
    broker::{Broker, Instance, Reply, Signal, Store},
    cluster::{self, ControlPlane, Namespace},
    wait::eventually,
};
use tokio::{io::AsyncReadExt, process::Command};

use super::crash_kit::{Outside, broker, leader_first, setting};

/// The two share a control plane, which is slow to start.
#[tokio::test]
async fn the_api_server_is_away_and_then_a_watch_expires() {
    let plane = ControlPlane::start().await;
    let first = broker(Store::Kubernetes, "default").env("SUTLER_KUBECONFIG", plane.kubeconfig()).start().await;
    let second = first.replica().await;
    outage(&plane, &first, &second).await;
    let (leader, follower) = leader_first(first, second).await;
    expiry(&plane, &leader, &follower).await;
}

async fn outage(plane: &ControlPlane, first: &Broker, second: &Broker) {
    let order = |id| first.osb().instance(id, "vault", "only");
    let (settled, under_way, refused) = (order("settled"), order("under-way"), order("refused"));
    settled.provision(json!({})).await.succeeded();
    let credentials = settled.bind("app", json!({})).await.credentials();
    let before = Outside::new(plane.client().await, "default").of("settled").await;

    let accepted = under_way.start_provision(json!({})).await.expect(202);
    plane.cut_off();
    let end = Instant::now() + Duration::from_secs(setting("SUTLER_TEST_OUTAGE").unwrap_or(5));
    while Instant::now() < end {
        for broker in [first, second] {
            let at = |instance: &Instance| Instance { osb: broker.osb(), ..instance.clone() };
            broker.get("/healthz").await.expect(200);
            broker.get("/readyz").await.expect(503);
            broker.osb().catalog().await;
            at(&refused).start_provision(json!({})).await.expect(503);
            at(&refused).start_deprovision().await.expect(503);
            at(&settled).start_deprovision().await.expect(503);
            at(&settled).fetch_binding("app").await.expect(503);
            let poll = at(&under_way).poll(accepted.operation()).await;
            assert!(poll.status == 503 || (poll.status == 200 && poll.body["state"] != "failed"), "{poll:?}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    eventually("nobody acts", || async { !first.is_leader().await && !second.is_leader().await }).await;

    plane.reconnect();
    under_way.follow(accepted).await.succeeded();
    assert_eq!(settled.fetch_binding("app").await.body["credentials"], credentials);
    refused.fetch().await.expect(404);
    assert_eq!(Outside::new(plane.client().await, "default").of("settled").await, before);
}

/// A changed CRD makes the API server drop its history of that kind, and end its watches.
async fn expiry(plane: &ControlPlane, leader: &Broker, follower: &Broker) {
    let outside = Outside::new(plane.client().await, "default");
    let before = outside.of("settled").await;
    // A watch that is still backing off from the outage has nothing to expire. The leader needs its own to act.
    let probe = follower.osb().instance("probe", "vault", "only");
    probe.provision(json!({})).await.succeeded();
    probe.deprovision().await.succeeded();
    let has_expired = |broker: &Broker| broker.log().contains("too old resource version");
    follower.signal(Signal::STOP);
    let patch = r#"--patch={"spec": {"names": {"shortNames": ["expired"]}}}"#;
    plane.kubectl(["patch", "crd", "composites.sutler.dev", "--type=merge", patch]).await;
    eventually("the old watches have ended", || async { has_expired(leader) }).await;
    let doomed = leader.osb().instance("under-way", "vault", "only");
    let accepted = eventually("the delete is accepted", || async {
        Some(doomed.start_deprovision().await).filter(|reply| reply.status != 503)
    });
    doomed.follow(accepted.await).await.succeeded();
    follower.signal(Signal::CONT);

    eventually("the watch gets its 410", || async { has_expired(follower) }).await;
    eventually("the follower has caught up", || async { follower.metric("sutler_instances").await == 1.0 }).await;
    assert_eq!(outside.of("settled").await, before);
    follower.osb().instance("settled", "vault", "only").deprovision().await.succeeded();
    outside.await_only(&[]).await;
}

#[tokio::test]
async fn the_disk_is_full() {
    let namespace = Namespace::new().await;
    let outside = Outside::new(cluster::client().await, &namespace);
    let mut broker = broker(Store::Sqlite, &namespace).env("SUTLER_STATE", "disk/state.db").prepare().await;
    // A small file system, which only this process and those that join its namespaces can see.
    let mut holder = Command::new("unshare")
        .args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            "mkdir disk && mount -t tmpfs -o size=8m x disk && echo && cat",
        ])
        .current_dir(broker.dir())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    holder.stdout.take().unwrap().read_u8().await.expect("a private tmpfs");
    let pid = holder.id().unwrap().to_string();
    let launcher = ["nsenter", "--target", &pid, "--user", "--mount", "--preserve-credentials", "--wd"];
    broker.settings.launcher = launcher.map(String::from).into();
    broker.restart().await;
    let osb = broker.osb();
    let order = |id| osb.instance(id, "vault", "only");
    let (settled, under_way, refused) = (order("settled"), order("under-way"), order("refused"));
    settled.provision(json!({})).await.succeeded();
    let credentials = settled.bind("app", json!({})).await.credentials();
    let before = outside.of("settled").await;

    let accepted = under_way.start_provision(json!({})).await.expect(202);
    let ballast = format!("/proc/{pid}/cwd/disk/ballast");
    let full = fs::File::create(&ballast).unwrap().write_all(&vec![1; 8 << 20]).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
    let assert_honest = |reply: Reply| assert!(reply.clone().expect(503).description().contains("full"), "{reply:?}");
    for is_restarted in [false, true] {
        if is_restarted {
            broker.restart().await;
        }
        assert_honest(refused.start_provision(json!({})).await);
        assert_honest(settled.start_deprovision().await);
        settled.fetch().await.expect(200);
        assert!(settled.fetch_binding("app").await.expect(503).description().contains("audit trail"));
        assert_ne!(under_way.poll(accepted.operation()).await.expect(200).body["state"], "failed");
    }

    fs::remove_file(ballast).unwrap();
    under_way.follow(accepted).await.succeeded();
    refused.fetch().await.expect(404);
    assert_eq!(settled.fetch_binding("app").await.body["credentials"], credentials);
    assert_eq!(outside.of("settled").await, before);
    for instance in [settled, under_way] {
        instance.deprovision().await.succeeded();
    }
    outside.await_only(&[]).await;
}
