//! Jobs and requests at moments that generated scenarios seldom meet.

use sutler_engine::Switch;

use crate::{
    chaos::Faults,
    design::{Care, Design, Edit, Mode, PLANS},
    jobs::{Fate, Mishap},
    run::run,
    scenario::{ActionKind, Choice, CopyOrder, Event, Request, Scenario, Step},
};

/// Each begins with a server that has a backup.
fn holds(seeds: u64, later: &[Step]) {
    let create = Request::Create { id: "s0", name: "s0", plan: PLANS[0], mode: Mode::Ok };
    let steps = [&[Step::ask(create, 5000), Step::act("s0", ActionKind::Backup, 10_000)], later].concat();
    let care = Care { is_local: false, backup_every: 600, drill_every: None, compact_every: None, keep_last: 1 };
    for seed in 0..seeds {
        let reseed = |step: &Step| Step { faults: Faults { seed, ..step.faults.clone() }, ..step.clone() };
        let design = Design { care: Some(care), ..Design::of_child() };
        run(&Scenario { seed, replicas: 1, design, steps: steps.iter().map(reseed).collect() }).unwrap();
    }
}

fn fate(fate: Fate) -> Step {
    Step::calm(Event::Mishap(Mishap::Fates(vec![fate])), 0)
}

fn copy(millis: u64) -> Step {
    let order = CopyOrder { id: "s1", from: "s0", backup: Choice::Latest, mode: Mode::Ok, by_stranger: false };
    Step::ask(Request::Copy(order), millis)
}

#[test]
fn no_copy_is_ordered_of_a_backup_that_is_being_removed() {
    holds(3, &[fate(Fate::Slow), Step::act("s0", ActionKind::Backup, 5000), fate(Fate::Slow), copy(30_000)]);
}

#[test]
fn a_copy_whose_order_fails_after_its_load_is_loaded_again() {
    let switch = |switch| Request::Switch("s1", switch, Vec::new());
    let steps = [
        fate(Fate::Slow),
        copy(5000),
        Step::ask(switch(Switch::Pause), 15_000),
        Step::calm(Event::Requests(vec![switch(Switch::Resume), Request::Abort("s1")]), 5000),
        Step::calm(Event::Edit(vec![Edit::OtherFormat(1)]), 0),
        Step::ask(Request::Retry("s1"), 10_000),
    ];
    holds(12, &steps);
}

#[test]
fn a_job_that_has_timed_out_is_cleared_in_spite_of_an_outage() {
    let flaky =
        Step { faults: Faults { is_flaky: true, ..Faults::default() }, ..Step::act("s0", ActionKind::Backup, 30_000) };
    holds(20, &[fate(Fate::Hangs), flaky]);
}

#[test]
fn an_unbind_waits_for_what_the_instance_had_begun_to_make_for_the_binding() {
    let create = Step::ask(Request::Create { id: "s0", name: "s0", plan: PLANS[0], mode: Mode::Ok }, 5000);
    for (writes, millis) in (0..24).flat_map(|writes| [0, 5].map(|millis| (writes, millis))) {
        let faults = Faults { seed: writes.into(), crashes: vec![writes], is_flaky: false };
        let bind = Step { faults, ..Step::ask(Request::Bind("s0", "b0"), millis) };
        let unbind = Step::ask(Request::Unbind("s0", "b0"), 0);
        let steps =
            [create.clone(), bind, unbind].into_iter().chain(vec![Step::calm(Event::Requests(Vec::new()), 2); 8]);
        let design = Design { counts_bindings: true, ..Design::of_child() };
        run(&Scenario { seed: 0, replicas: 2, design, steps: steps.collect() }).unwrap();
    }
}
