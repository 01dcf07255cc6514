//! State that a release wrote is opened whole, and work on it goes on. See tests/fixtures/format-1.

pub mod fixture;
pub mod scenario;

use std::fs;

use fixture::Fixture;
use redis::AsyncTypedCommands;
use sutler_tests::{Broker, Store, broker::Ran, connect_redis, wait::eventually};

/// A stopped broker with the folders of the fixture's programs, and no state yet.
async fn broker_for(fixture: &Fixture) -> Broker {
    let broker = fixture.broker(Store::Sqlite).flag("--allow-processes").prepare().await;
    for folder in fixture.list("folders.json") {
        fs::create_dir_all(broker.dir().join("state.db.processes").join(folder.as_str().unwrap())).unwrap();
    }
    broker
}

async fn carry_on(fixture: &Fixture, broker: &mut Broker) {
    scenario::all_is_as_the_release_left_it(fixture, broker).await;
    scenario::operations_in_flight_end(fixture, broker).await;
    let address = fixture.redis_uri();
    eventually("the old login works", || async { connect_redis(address).await?.set("a", 1).await }).await;
    scenario::new_requests_work(fixture, broker).await;
    scenario::everything_can_be_deleted(broker).await;

    let folders = fs::read_dir(broker.dir().join("state.db.processes")).unwrap();
    let mut left: Vec<_> = folders.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    left.retain(|name| fixture.instances().iter().any(|id| *id != "handed-over" && name.starts_with(fixture.slug(id))));
    assert!(left.is_empty(), "{left:?}");
}

#[tokio::test]
async fn a_released_sqlite_state_carries_on() {
    let fixture = Fixture::open("sqlite");
    let mut broker = broker_for(&fixture).await;
    for file in ["state.db", "state.db.key"] {
        fs::copy(fixture.path(file), broker.dir().join(file)).unwrap();
    }
    broker.restart().await;
    scenario::a_handed_over_instance_stays_retired(&broker).await;
    carry_on(&fixture, &mut broker).await;
}

#[tokio::test]
async fn a_released_export_is_imported_and_carries_on() {
    let fixture = Fixture::open("sqlite");
    let mut broker = broker_for(&fixture).await;
    broker.restart().await;
    let mut import = broker.cli_command();
    import.env("SUTLER_PASSPHRASE", "format-1 fixture").args(["import", "-o", "json"]);
    let report = Ran::of(import.arg(fixture.path("export.sutler"))).await.json();

    let arrivals = report["instances"].as_array().unwrap();
    assert_eq!(arrivals.len(), fixture.instances().len());
    for arrival in arrivals {
        let expected = if arrival["instance"]["id"] == "handed-over" { "refused" } else { "imported" };
        assert_eq!(arrival["outcome"], expected, "{arrival}");
    }
    let fixture = fixture.imported();
    let active = fixture.instances().into_iter().filter(|id| *id != "paused");
    broker.cli(["resume"].into_iter().chain(active)).await.ok();
    carry_on(&fixture, &mut broker).await;
}
