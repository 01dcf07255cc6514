use serde_json::json;
use sutler_compositions::provider::State;

use super::Rig;

#[tokio::test]
async fn a_settled_release_costs_no_request_of_its_own_even_after_a_restart() {
    let mut rig = Rig::new(json!({"store": {"enabled": true, "replicas": 1, "size": "1024Ki"}})).await;
    rig.converge().await.unwrap();
    rig.observe().await;
    let writes = rig.host.writes();
    rig.restart().await;
    for _ in 0..10 {
        assert_eq!(rig.observe().await.state, State::Current);
    }
    // The cluster's identity, and the kinds of v1 and of apps/v1.
    assert_eq!(rig.api.requests(), 3);
    assert_eq!((rig.host.writes(), rig.runs()), (writes, vec!["install".to_owned()]));
}
