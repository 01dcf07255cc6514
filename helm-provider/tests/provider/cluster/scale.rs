use serde_json::json;
use sutler_compositions::provider::State;

use super::Fixture;

#[tokio::test]
async fn a_settled_release_costs_no_request_of_its_own_even_after_a_restart() {
    let mut rig = Fixture::new(json!({"store": {"enabled": true, "replicas": 1, "size": "1024Ki"}})).await;
    rig.converge().await.unwrap();
    let writes = rig.memo_changes();
    rig.restart().await;
    for _ in 0..10 {
        assert_eq!(rig.observe().await.unwrap().state, State::Current);
    }
    // The cluster's identity, and the kinds of v1 and of apps/v1.
    let (clusters, _) = rig.started.lock().clone().unwrap();
    assert_eq!(clusters.connect(&Default::default()).await.unwrap().requests(), 3);
    assert_eq!((rig.memo_changes(), rig.renders()), (writes, 1));
}
