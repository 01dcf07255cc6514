//! The real engine on a fake store, clock and outside world, driven by scenarios that follow from a seed.
//!
//! `SUTLER_TEST_SCENARIOS` says how many to run, and `SUTLER_TEST_SEED` where to begin.

mod chaos;
mod checker;
mod day_two;
mod design;
mod event_log;
mod jobs;
mod races;
mod receivers;
mod recovery;
mod replicas;
mod run;
mod scenario;
mod search;
mod store;
mod tally;
mod world;

use crate::{
    run::run,
    scenario::Scenario,
    search::{QUICK_SET, search, seeds},
    tally::Tally,
};

#[test]
fn the_guarantees_hold_in_every_scenario() {
    let (first, count) = seeds();
    let total = search(first, count, |seed| run(&Scenario::generate(seed))).unwrap_or_else(|seed| {
        let short = Scenario::generate(seed).shrink(|scenario| run(scenario).is_err());
        let violation = run(&short).expect_err("a scenario repeats exactly");
        panic!("{violation}\n\n{short}\nTo repeat it: SUTLER_TEST_SEED={seed} SUTLER_TEST_SCENARIOS=1");
    });
    // A generator that no longer gets this far would pass for the wrong reason.
    for reached in Tally::MILESTONES.iter().filter(|_| count >= QUICK_SET) {
        assert!(total.count(reached) > 0, "no scenario had this: {reached}");
    }
    assert!(count < QUICK_SET || total.count("crash") >= 10 * count, "there are too few crashes");
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..5 {
        let scenario = Scenario::generate(seed);
        assert_eq!(run(&scenario), run(&scenario), "seed {seed}");
    }
}

#[test]
fn a_parent_that_is_paused_during_its_delete_takes_no_child() {
    use scenario::{Event, Request, Step};
    use sutler_engine::{Removal, Switch};

    let create = |id, mode| Request::Create { id, name: id, plan: design::PLANS[0], mode };
    let step = |requests, millis| Step { event: Event::Requests(requests), faults: Default::default(), millis };
    // The pause has to come before the delete has ended.
    for seed in 0..20 {
        let steps = vec![
            step(vec![create("s0", design::Mode::Ok)], 3000),
            step(vec![Request::Delete("s0", Removal::Normal), Request::Switch("s0", Switch::Pause, Vec::new())], 10),
            step(vec![create("c0", design::Mode::Ok)], 3000),
        ];
        run(&Scenario { steps, ..Scenario::generate(seed) }).unwrap();
    }
}

#[test]
fn a_password_that_is_rotated_during_a_purge_does_not_hold_it_up() {
    use scenario::{Event, Request, Step};
    use sutler_engine::Removal;

    let step = |event, millis| Step { event, faults: Default::default(), millis };
    let ask = |request, millis| step(Event::Requests(vec![request]), millis);
    // The rotation has to come between the reading of the password and its use.
    for seed in 0..120 {
        // A store of secrets that is away cannot tell that the password is another.
        let faults = chaos::Faults { seed, crashes: Vec::new(), is_flaky: seed >= 40 };
        let steps = vec![
            ask(Request::Create { id: "s0", name: "s0", plan: design::PLANS[0], mode: design::Mode::Ok }, 3000),
            ask(Request::Delete("s0", Removal::Normal), 3000),
            ask(Request::Purge("s0", Removal::Normal), seed % 40),
            Step { faults, ..step(Event::RotatePassword, 0) },
        ];
        let generated = Scenario::generate(seed);
        let design = design::Design { keeps_deleted: true, ..generated.design };
        run(&Scenario { steps, design, ..generated }).unwrap();
    }
}

#[test]
#[ignore = "for finding out how many faults there are: it goes on after a failure, and shortens nothing"]
fn survey() {
    search::survey(|seed| run(&Scenario::generate(seed)));
}
