//! A long audit trail, while replicas gather it, crash and lose the store.

use serde_json::json;
use sutler_engine::{AuditFilter, Caller, PhaseName, Role};
use sutler_store::Kind;

use super::*;
use crate::chaos::Faults;

impl Run {
    async fn trail(&self, replica: usize, filter: AuditFilter) -> Vec<String> {
        let engine = self.replicas.engine(replica).await.1;
        let filter = AuditFilter { limit: filter.limit.or(Some(usize::MAX)), ..filter };
        let entries = self.replicas.chaos.suspended(engine.queries.audit_trail(&operator(), &filter)).await.unwrap();
        entries.into_iter().map(|entry| entry.who).collect()
    }

    fn count(&self, kind: Kind) -> usize {
        self.replicas.records.lock().of(kind).count()
    }
}

#[test]
fn entries_are_neither_lost_nor_doubled_as_they_are_gathered_and_go_when_their_time_is_up() {
    for seed in 0..3 {
        simulated(async {
            let run = Run::start(Shape::default(), 2, seed);
            let (action, mut stored) = (format!("sign in {}", "x".repeat(1000)), Vec::new());
            for round in 0..120 {
                let crashes = Vec::from_iter((round % 4 == 0).then(|| run.replicas.chaos.below(12) as u8));
                run.replicas.chaos.arm(&Faults { seed: seed * 1000 + round, crashes, is_flaky: round % 3 == 0 });
                let (process, engine) = run.replicas.engine(round as usize).await;
                let callers =
                    Vec::from_iter((0..10).map(|it| Caller::new(format!("user-{round}-{it}"), Role::Operator)));
                let recorded = join_all(callers.iter().map(|caller| engine.operations.record_access(caller, &action)));
                process.dead.run_until_cancelled(recorded).await;
                drop(engine);
                sleep(Duration::from_secs(40)).await;
                if round % 8 == 0 || round == 119 {
                    let trail = run.trail(round as usize / 8, AuditFilter::default()).await;
                    assert!(trail.ends_with(&stored), "seed {seed}, round {round}");
                    stored = trail;
                }
            }
            run.replicas.chaos.calm();
            assert_eq!(std::collections::BTreeSet::from_iter(&stored).len(), stored.len());
            assert!(stored.len() > 900 && run.count(Kind::AuditSegment) > 1 && run.count(Kind::Audit) < 40);
            for who in stored.iter().step_by(97) {
                let filter =
                    AuditFilter { who: Some(who.clone()), action: Some("sign in".into()), ..AuditFilter::default() };
                assert_eq!(run.trail(0, filter).await, [who.as_str()]);
            }
            let page = run.trail(1, AuditFilter { limit: Some(700), ..AuditFilter::default() }).await;
            assert!((700..710).contains(&page.len()) && stored.starts_with(&page));

            sleep(Duration::from_hours(25)).await;
            assert_eq!(run.trail(0, AuditFilter::default()).await, [""; 0]);
            assert_eq!([Kind::Audit, Kind::AuditSegment, Kind::SegmentIndex].map(|kind| run.count(kind)), [0, 1, 1]);
        });
    }
}

#[test]
fn an_order_whose_spare_cannot_leave_for_lack_of_the_trail_ends_and_can_be_retried() {
    simulated(async {
        let run = Run::start(Shape { spares: 1, ..Shape::default() }, 1, 0);
        run.replicas.records.lock().unwritable = Some(Kind::Audit);
        sleep(TIMEOUT).await;
        run.ask(Request::Create { id: "d0", team: "red", parameters: json!({}) }, 5 * TIMEOUT).await;
        let engine = run.engine().await;
        let see = async || engine.queries.instance(&operator(), &reference("d0")).await.unwrap();
        let failed = see().await;
        assert_eq!(failed.standing, PhaseName::Failed);
        assert!(failed.message.contains("the audit trail cannot be written"), "{failed:?}");

        run.replicas.records.lock().unwritable = None;
        sleep(5 * TIMEOUT).await;
        run.ask(Request::Update { id: "d0", plan: None, parameters: json!({}) }, TIMEOUT).await;
        let retried = see().await;
        assert_eq!((retried.standing, retried.slug), (PhaseName::Ready, failed.slug));
    });
}
