//! Cases whose outcome is worked out by hand.

use serde_json::json;
use sutler_engine::{Caller, DRILL_PLATFORM, PhaseName, Role, RolloutState, UsageFilter};
use sutler_store::Kind;

use super::*;

impl Run {
    pub(super) async fn engine(&self) -> Arc<Engine> {
        self.replicas.engine(0).await.1
    }

    /// And lets so much time pass.
    pub(super) async fn ask(&self, request: Request, time: Duration) {
        let end = tokio::time::Instant::now() + time;
        send(&*self.engine().await, &request).await.unwrap();
        tokio::time::sleep_until(end).await;
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        self.replicas.receivers.lock().values().filter(|it| it["type"] == kind).map(|it| it["data"].clone()).collect()
    }
}

fn create(id: &'static str) -> Request {
    Request::Create { id, team: "red", parameters: json!({}) }
}

/// Small costs 0.50 usd an hour. Large costs 1,460 usd or 730 eur a month of 730 hours.
#[test]
fn usage_follows_a_plan_change_a_transfer_and_a_delete() {
    simulated(async {
        let (shape, hours) = (Shape { keeps_deleted: true, ..Shape::default() }, Duration::from_hours);
        let start = "2027-01-31T20:00Z".parse().unwrap();
        let run = Run::on(Replicas::start_at(start, hours(1), 2, shape.catalog().into(), 0), shape);
        let play = async {
            run.ask(create("d0"), hours(2)).await;
            run.ask(create("d1"), hours(4)).await;
            run.ask(Request::Update { id: "d0", plan: Some("large"), parameters: json!({}) }, hours(3)).await;
            run.ask(Request::Move { id: "d0", name: None, team: Some("blue") }, hours(5)).await;
            run.ask(Request::Delete("d0"), hours(6)).await;
        };
        run.replicas.chaos.suspended(play).await;
        let usage = async |caller: Caller, filter: UsageFilter| {
            let rows = run.engine().await.queries.usage(&caller, &filter).await.unwrap().rows.into_iter();
            let cost = |cost: std::collections::BTreeMap<String, f64>| -> String {
                cost.iter().map(|(unit, sum)| format!(" {sum:.2} {unit}")).collect()
            };
            rows.map(|it| format!("{} {} {}x {:.2} h{}", it.team, it.plan, it.instances, it.hours, cost(it.cost)))
                .collect::<Vec<_>>()
        };
        // d0: small from 20:00 to 02:00, large until 05:00, blue's until 10:00. d1: small from 22:00 until now, 16:00.
        let (blue, red) = ("blue large 1x 5.00 h 5.00 eur 10.00 usd", "red large 1x 3.00 h 3.00 eur 6.00 usd");
        let all = UsageFilter { from: Some(start), ..UsageFilter::default() };
        assert_eq!(usage(operator(), all.clone()).await, [blue, red, "red small 2x 24.00 h 12.00 usd"]);
        assert_eq!(usage(operator(), UsageFilter::default()).await, [blue, red, "red small 2x 18.00 h 9.00 usd"]);
        let january = UsageFilter { until: Some("2027-02-01T00:00Z".parse().unwrap()), ..UsageFilter::default() };
        assert_eq!(usage(operator(), january).await, ["red small 2x 6.00 h 3.00 usd"]);
        assert_eq!(usage(Caller::new("member", Role::Member(vec!["blue".into()])), all).await, [blue]);
        assert_eq!(run.events("instance.expiring")[0]["instance"]["name"], "name-d0");
    });
}

#[test]
fn periods_of_use_come_to_share_records_and_count_once() {
    simulated(async {
        let run = Run::start(Shape::default(), 1, 0);
        run.ask(create("a0"), TIMEOUT).await;
        for plan in ["large", "small"].into_iter().cycle().take(520) {
            run.ask(Request::Update { id: "a0", plan: Some(plan), parameters: json!({}) }, TIMEOUT / 2).await;
        }
        sleep(10 * TIMEOUT).await;
        assert_eq!(run.replicas.records.lock().of(Kind::Usage).count(), 21);
        let rows = run.engine().await.queries.usage(&operator(), &UsageFilter::default()).await.unwrap().rows;
        let seconds: f64 = rows.iter().map(|row| row.hours * 3600.).sum();
        assert!((seconds - 5420.).abs() < 5., "{rows:?}");
    });
}

#[test]
fn a_rollout_stops_when_a_moved_instance_does_not_stay_healthy() {
    simulated(async {
        let mut run = Run::start(Shape::default(), 1, 0);
        run.ask(create("d0"), TIMEOUT).await;
        run.ask(create("d1"), TIMEOUT).await;
        run.step(&Event::Release { hangs: false }, 0).await.unwrap();
        run.ask(Request::Rollout { soak_seconds: 600 }, 10 * TIMEOUT).await;
        let engine = run.engine().await;
        let see = async |id| engine.queries.instance(&operator(), &reference(id)).await.unwrap();
        let disk = format!("{}-disk", see("d0").await.slug);
        run.replicas.world.lock().tamper(&disk, true);
        sleep(50 * TIMEOUT).await;

        let rollout = engine.rollouts.list(&operator(), Some("db")).await.unwrap().remove(0);
        assert_eq!((rollout.state, rollout.moved), (RolloutState::Failed, 1));
        assert!(rollout.message.starts_with("stopped at 'name-d0': after its update it became lost"), "{rollout:?}");
        assert_eq!((see("d0").await.standing, see("d1").await.version.as_deref()), (PhaseName::Lost, Some("0")));
        assert_eq!(run.events("rollout.stopped")[0]["cause"], rollout.message);
        assert_eq!(run.events("instance.lost")[0]["instance"]["team"], "red");
    });
}

#[test]
fn a_rotation_that_is_asked_for_as_another_ends_takes_all_its_steps() {
    for millis in (0..3000).step_by(100) {
        simulated(async {
            let mut run = Run::start(Shape::default(), 1, millis);
            run.ask(create("d0"), TIMEOUT).await;
            run.ask(Request::Rotate("d0"), Duration::from_millis(millis)).await;
            run.ask(Request::RotateAll, TIMEOUT).await;
            run.settle().await.unwrap();
        });
    }
}

#[test]
fn a_scratch_instance_whose_order_arrives_after_its_drill_is_removed() {
    simulated(async {
        let run = Run::start(Shape::default(), 1, 0);
        run.ask(create("d0"), TIMEOUT).await;
        for action in ["backup", "drill"] {
            let request = ActionRequest { action: action.into(), ..ActionRequest::default() };
            run.engine().await.operations.run_action(&operator(), &reference("d0"), request).await.unwrap();
            sleep(2 * TIMEOUT).await;
        }
        let is_scratch = |body: &[u8]| String::from_utf8_lossy(body).contains(DRILL_PLATFORM);
        let late = run.replicas.event_log.take().into_iter().find_map(|(_, happening)| match happening {
            crate::event_log::Happening::Record { kind: Kind::Composite, key, body: Some(body) }
                if is_scratch(&body) && String::from_utf8_lossy(&body).contains("admitted") =>
            {
                Some(sutler_store::Record { key, body, version: 0 })
            }
            _ => None,
        });
        run.replicas.records.lock().put_back(Kind::Composite, late.unwrap());
        sleep(5 * TIMEOUT).await;
        assert!(!run.replicas.records.lock().of(Kind::Composite).any(|record| is_scratch(&record.body)));
        assert_eq!(run.replicas.world.lock().things.len(), 2);
    });
}

#[test]
fn a_large_quota_holds_under_races_with_a_small_record() {
    for seed in 0..4 {
        simulated(async {
            let mut catalog = Shape::default().catalog();
            catalog.environment.quotas[0].limit = 150;
            let run = Run::on(Replicas::start(3, catalog.into(), seed), Shape::default());
            run.replicas.chaos.arm(&crate::chaos::Faults { seed, ..Default::default() });
            let create = async |number: usize| {
                let order = order(&format!("a{number}"), "red", &json!({}));
                let order = CreateRequest { name: None, ..order };
                run.replicas.engine(number).await.1.operations.create(&operator(), order).await.ok().map(|_| number)
            };
            let mut accepted = Vec::new();
            for first in (0..210).step_by(7) {
                accepted.extend(join_all((first..first + 7).map(&create)).await.into_iter().flatten());
            }
            assert_eq!(accepted.len(), 150);
            let sizes: Vec<_> = run.replicas.records.lock().of(Kind::Quota).map(|it| it.body.len()).collect();
            assert!(matches!(sizes[..], [..6000]), "{sizes:?}");

            sleep(TIMEOUT).await;
            let (engine, last) = (run.engine().await, reference(&format!("a{}", accepted[149])));
            let receipt = engine.operations.delete(&operator(), &last, Removal::Normal).await.unwrap();
            engine.queries.wait(&receipt, TIMEOUT).await;
            assert_eq!([create(301).await, create(302).await], [Some(301), None]);
        });
    }
}

#[test]
fn a_bind_that_was_cut_off_before_a_transfer_is_not_the_former_owners_afterwards() {
    for writes in 0..6 {
        simulated(async {
            let mut run = Run::start(Shape::default(), 1, 0);
            run.ask(create("d0"), TIMEOUT).await;
            run.replicas.chaos.arm(&crate::chaos::Faults { crashes: vec![writes], ..Default::default() });
            let transfer = Request::Move { id: "d0", name: None, team: Some("blue") };
            for request in [Request::Bind("d0"), transfer, Request::Bind("d0")] {
                run.step(&Event::Requests(vec![request]), 0).await.unwrap();
                sleep(TIMEOUT / 4).await;
            }
            run.settle().await.unwrap();
        });
    }
}

#[test]
fn an_instance_that_is_being_transferred_gets_no_user_of_its_former_team() {
    for seed in 0..150 {
        simulated(async {
            let mut run = Run::start(Shape::default(), 2, seed);
            run.ask(create("d0"), TIMEOUT / 4).await;
            run.replicas.chaos.arm(&crate::chaos::Faults { seed, ..Default::default() });
            let user = Request::Create { id: "a0", team: "red", parameters: json!({"db": "d0"}) };
            let transfer = Request::Move { id: "d0", name: None, team: Some("blue") };
            run.step(&Event::Requests(vec![transfer, user]), 0).await.unwrap();
            sleep(TIMEOUT / 2).await;
            run.checker.check().await.unwrap();
        });
    }
}

#[test]
fn a_child_whose_parent_is_being_transferred_gets_no_user_of_its_former_team() {
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..200 {
        simulated(async {
            let mut run = Run::start(Shape::default(), 2, seed);
            run.ask(create("d0"), TIMEOUT / 4).await;
            let child = Request::Create { id: "c0", team: "red", parameters: json!({"parent_reference": "d0"}) };
            run.ask(child, TIMEOUT / 4).await;
            run.replicas.chaos.arm(&crate::chaos::Faults { seed, ..Default::default() });
            run.ask(Request::Create { id: "a0", team: "red", parameters: json!({"child": "c0"}) }, Duration::ZERO)
                .await;
            sleep(Duration::from_millis(seed % 25)).await;
            let transfer = Request::Move { id: "d0", name: None, team: Some("blue") };
            run.step(&Event::Requests(vec![transfer]), 0).await.unwrap();
            sleep(TIMEOUT / 2).await;
            let engine = run.engine().await;
            let see = async |id| engine.queries.instance(&operator(), &reference(id)).await.unwrap();
            let (is_moved, is_used) = (see("c0").await.owner.organization == "blue", see("a0").await.established);
            assert!(!(is_moved && is_used), "seed {seed}");
            outcomes.insert(is_moved);
        });
    }
    assert_eq!(outcomes.len(), 2, "each side wins at times");
}
