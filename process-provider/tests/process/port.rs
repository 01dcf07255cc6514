use std::{collections::BTreeSet, fs};

use serde_json::json;
use sutler_tests::provider::{MemoryHost, converge, destroy, observe, request};
use tempfile::tempdir;

use crate::provider;

#[tokio::test]
async fn ports_differ_and_last_across_restarts_until_deleted() {
    let dir = tempdir().unwrap();
    let mut made = Vec::new();
    for _ in 0..400 {
        let (request, host) = (request(json!({})), MemoryHost::new());
        let seen = converge(&*provider("port", dir.path(), false), &request, &host).await.unwrap();
        made.push((request, host, seen.readable["value"].as_u64().unwrap()));
    }
    assert_eq!(made.iter().map(|(.., port)| port).collect::<BTreeSet<_>>().len(), made.len());
    let ports = provider("port", dir.path(), false);
    for (request, host, port) in &made {
        let writes = host.writes();
        assert_eq!(converge(&*ports, request, host).await.unwrap().readable["value"], *port);
        assert_eq!(host.writes(), writes);
        destroy(&*ports, request, host).await.unwrap();
    }
    assert_eq!(fs::read_dir(dir.path().join(".ports")).unwrap().count(), 0);
}

#[tokio::test]
async fn two_resources_that_chose_the_same_port_end_up_apart() {
    let dir = tempdir().unwrap();
    let ports = provider("port", dir.path(), true);
    let (first, second) = (request(json!({})), request(json!({})));
    let (winner, loser) = (MemoryHost::new(), MemoryHost::new());
    assert_eq!(observe(&*ports, &first, &winner).await.unwrap().readable, json!({}));
    loser.set_memo(winner.memo());
    let won = converge(&*ports, &first, &winner).await.unwrap().readable;
    destroy(&*ports, &second, &loser).await.unwrap();
    assert_ne!(converge(&*ports, &second, &loser).await.unwrap().readable, won);
}

#[tokio::test]
async fn a_port_stays_the_same_on_another_machine() {
    let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
    let (request, host) = (request(json!({})), MemoryHost::new());
    let before = converge(&*provider("port", old.path(), true), &request, &host).await.unwrap();
    let after = converge(&*provider("port", new.path(), true), &request, &host).await.unwrap();
    assert_eq!(before.readable, after.readable);
}
