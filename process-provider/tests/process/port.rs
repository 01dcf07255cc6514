use std::{collections::BTreeSet, fs};

use serde_json::json;
use sutler_compositions::provider::Request;
use sutler_tests::provider::{MemoryHost, request};
use tempfile::tempdir;

use crate::{provider, rig};

#[tokio::test]
async fn ports_differ_and_last_across_restarts_until_deleted() {
    let dir = tempdir().unwrap();
    let mut rig = rig("port", json!({}), dir.path(), false);
    let addresses: Vec<_> = (0..400).map(|index| format!("p{index}")).collect();
    addresses.iter().for_each(|address| *rig.resource(address) = json!({"port": {}}));
    let mut ports = Vec::new();
    for _ in 0..2 {
        rig.converge().await.unwrap();
        let port = |address: &String| rig.observation(address).readable["value"].as_u64().unwrap();
        ports.push(addresses.iter().map(port).collect::<Vec<_>>());
        rig.restart().await;
    }
    assert_eq!(BTreeSet::from_iter(&ports[0]).len(), addresses.len());
    assert_eq!(ports[0], ports[1]);
    rig.destroy().await.unwrap();
    assert_eq!(fs::read_dir(dir.path().join(".ports")).unwrap().count(), 0);
}

#[tokio::test]
async fn two_resources_that_chose_the_same_port_end_up_apart() {
    let dir = tempdir().unwrap();
    let (ports, host) = (provider("port", dir.path(), true), MemoryHost::new());
    let chosen = ports.observe(&request(json!({})), &host).await.unwrap();
    assert_eq!(chosen.readable, json!({}));
    let [first, second] = [(); 2].map(|()| Request { memo: chosen.memo.clone(), ..request(json!({})) });
    let won = ports.apply(&first, &host).await.unwrap().readable;
    ports.delete(&second, &host).await.unwrap();
    assert_ne!(ports.apply(&second, &host).await.unwrap().readable, won);
}

#[tokio::test]
async fn a_port_stays_the_same_on_another_machine() {
    let dir = tempdir().unwrap();
    let mut rig = rig("port", json!({}), dir.path(), true);
    let before = rig.converge().await.unwrap();
    rig.kill();
    fs::remove_dir_all(dir.path().join(".ports")).unwrap();
    assert_eq!(rig.converge().await.unwrap().readable, before.readable);
}
