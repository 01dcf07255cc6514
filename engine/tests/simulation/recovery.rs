//! A lost cluster. Sealing and opening the state take long, so these scenarios are few, and fixed.

use crate::{
    chaos::Faults,
    design::{Care, Design, Mode, PLANS},
    jobs::{Fate, Mishap},
    run::run,
    scenario::{ActionKind, Choice, Event, Request, Scenario, Step},
};

/// A bound server and its bound child come back. Their latest backups are newer than the state, and a job is running
/// at the loss. Another server was deleted before.
fn recovers(seed: u64, is_local: bool, before: Option<Mishap>, crashes: Vec<u8>, afterwards: Vec<Step>) {
    let create = |id| Step::ask(Request::Create { id, name: id, plan: PLANS[0], mode: Mode::Ok }, 3000);
    let mut steps = Vec::from(["s0", "c0", "s1"].map(create));
    steps.extend(["s0", "c0"].map(|id| Step::ask(Request::Bind(id, "b0"), 3000)));
    steps.extend([
        Step::act("s0", ActionKind::Backup, 10_000),
        Step::ask(Request::Delete("s1", Default::default()), 20_000),
    ]);
    steps.push(Step::calm(Event::SaveState, 0));
    steps.extend(["s0", "c0"].map(|id| Step::act(id, ActionKind::Backup, 10_000)));
    steps.extend([
        Step::calm(Event::Mishap(Mishap::Fates(vec![Fate::Hangs])), 0),
        Step::act("s0", ActionKind::Backup, 5000),
    ]);
    steps.extend(before.map(|mishap| Step::calm(Event::Mishap(mishap), 0)));
    steps.push(Step { faults: Faults { seed, crashes, is_flaky: false }, ..Step::calm(Event::LoseCluster, 20_000) });
    steps.extend(afterwards);
    steps.extend([Step::calm(Event::Settle, 0), Step::act("s0", ActionKind::Backup, 10_000)]);
    let care = Care { is_local, backup_every: 600, drill_every: None, compact_every: None, keep_last: 2 };
    let generated = Scenario::generate(seed);
    let design = Design { care: Some(care), keeps_deleted: true, shows_address: false, ..generated.design };
    let tally = run(&Scenario { steps, design, ..generated }).unwrap();
    assert_eq!(tally.count("instance recovered"), 2);
}

#[test]
fn all_comes_back_with_its_latest_backup() {
    recovers(0, false, None, Vec::new(), Vec::new());
}

#[test]
fn a_recovery_goes_on_after_crashes() {
    recovers(1, true, None, vec![21, 30, 9, 9, 9, 9], Vec::new());
}

#[test]
fn a_restore_makes_up_for_a_load_that_has_failed() {
    let restores = ["s0", "c0"].map(|id| Step::act(id, ActionKind::Restore(Choice::Unnamed), 30_000));
    recovers(2, false, Some(Mishap::Fates(vec![Fate::Fails])), Vec::new(), restores.into());
}
