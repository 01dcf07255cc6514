//! The part of a scenario that is about backups and actions.

use super::*;
use crate::{
    design::{Care, Own},
    jobs::{Fate, Mishap},
};

#[derive(Clone, Copy, Debug)]
pub enum ActionKind {
    Backup,
    Restore(Choice),
    Drill,
    Own(Own),
}

/// Of a backup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Unnamed,
    Latest,
    Oldest,
}

/// An order with `restore_from`.
#[derive(Clone, Copy, Debug)]
pub struct CopyOrder {
    pub id: Id,
    pub from: Id,
    pub backup: Choice,
    pub mode: Mode,
    /// Another tenant orders it.
    pub by_stranger: bool,
}

impl Dice {
    pub(super) fn care(&mut self) -> Care {
        Care {
            is_local: self.chance(40),
            backup_every: self.pick(&[100, 300, 600]),
            drill_every: self.chance(20).then_some(400),
            compact_every: self.chance(20).then_some(250),
            keep_last: self.pick(&[1, 1, 2, 3]),
        }
    }

    pub(super) fn first_backups(&mut self) -> Vec<Event> {
        let back_up = |id| Event::Requests(vec![Request::Act { id, kind: ActionKind::Backup, no_backup: false }]);
        self.ordered.clone().into_iter().filter(|_| self.chance(80)).map(back_up).collect()
    }

    fn act(&mut self, id: Id) -> Request {
        let kind = match self.below(10) {
            0..3 => ActionKind::Backup,
            3..6 => ActionKind::Restore(self.pick(&[Choice::Unnamed, Choice::Unnamed, Choice::Oldest])),
            6 => ActionKind::Drill,
            _ => ActionKind::Own(self.pick(&Own::ALL)),
        };
        Request::Act { id, kind, no_backup: self.chance(15) }
    }

    fn copy(&mut self, from: Id) -> Request {
        let kin = if CHILDREN.contains(&from) { &CHILDREN[1..] } else { &SERVERS[1..] };
        let (id, by_stranger) = (self.pick(kin), self.chance(15));
        self.ordered.extend((!by_stranger).then_some(id));
        let backup = self.pick(&[Choice::Unnamed, Choice::Latest, Choice::Oldest]);
        let mode = if self.chance(30) { self.mode() } else { Mode::Ok };
        Request::Copy(CopyOrder { id, from, backup, mode, by_stranger })
    }

    fn mishap(&mut self) -> Event {
        let fates = [Fate::Well, Fate::Slow, Fate::Fails, Fate::Fails, Fate::Killed, Fate::KilledLate, Fate::Hangs];
        Event::Mishap(match self.below(8) {
            0 => Mishap::StoreAway { seconds: self.pick(&[2, 10, 60]) },
            1 => Mishap::Fates(vec![Fate::Killed; 7]),
            2 => Mishap::Fates(vec![Fate::Well, Fate::Fails]),
            _ => Mishap::Fates((0..=self.below(3)).map(|_| self.pick(&fates)).collect()),
        })
    }

    /// An update that destroys the first disk, with the operator's word.
    fn wipe(&mut self, id: Id) -> Vec<Event> {
        let mut edits = vec![self.pick(&[Edit::OtherFormat(1), Edit::OtherThing(1)])];
        edits.extend(self.chance(40).then_some(Edit::DependantsHost));
        let id = if CHILDREN.contains(&id) { SERVERS[0] } else { id };
        let mut allow = vec![address(1, false), address(1, true), "child/r1a".into(), "child/r4a".into()];
        allow.extend(["credentials".into(), "binding/user".into()]);
        allow.extend(self.chance(15).then(|| "no-backup".into()));
        let update = Update { id, plan: None, upgrades: true, allow, ..self.update() };
        let first = self.chance(30).then_some(Event::Settle);
        first.into_iter().chain([Event::Edit(edits), Event::Requests(vec![Request::Update(update)])]).collect()
    }

    /// Mostly about jobs, and otherwise as in any scenario.
    pub(super) fn episode_with_jobs(&mut self) -> Vec<Event> {
        let (one, id) = (|request| Event::Requests(vec![request]), self.id());
        let restore = Request::Act { id, kind: ActionKind::Restore(Choice::Unnamed), no_backup: false };
        let mut events = Vec::from_iter(self.chance(35).then(|| self.mishap()));
        events.extend(match self.below(22) {
            0..4 => vec![one(self.act(id))],
            4 | 5 => vec![one(self.act(id)), one(self.act(id))],
            6 => vec![Event::Requests(vec![self.act(id), self.request()])],
            7 => vec![one(self.act(id)), one(self.request())],
            8 => {
                let cuts = [
                    Event::ChangeLeader,
                    Event::Mishap(Mishap::KillJobs),
                    self.mishap(),
                    one(self.delete(id)),
                    one(Request::AbortRun(id)),
                ];
                vec![one(self.act(id)), cuts[self.below(cuts.len())].clone()]
            }
            9 => vec![one(self.copy(id)), one(self.request())],
            10 => vec![Event::Requests(vec![self.act(id), self.copy(id)]), one(self.act(id))],
            11 => vec![one(self.delete(id)), one(self.copy(id)), Event::Settle, one(self.copy(id))],
            15 => vec![
                Event::Mishap(Mishap::Fates(vec![Fate::Well, Fate::Fails])),
                one(restore),
                Event::Settle,
                one(self.act(id)),
            ],
            12 | 13 | 16 => self.wipe(id),
            17 => vec![
                Event::Mishap(Mishap::Fates(vec![self.pick(&[Fate::Well, Fate::Slow]), Fate::Hangs])),
                one(self.act(id)),
                one(Request::AbortRun(id)),
            ],
            14 => vec![Event::Mishap(Mishap::Fates(vec![Fate::Slow])), one(self.act(id)), one(self.copy(id))],
            _ => self.episode(),
        });
        events
    }
}

/// For fixed scenarios.
impl Step {
    pub fn calm(event: Event, millis: u64) -> Self {
        Self { event, faults: Faults::default(), millis }
    }

    pub fn ask(request: Request, millis: u64) -> Self {
        Self::calm(Event::Requests(vec![request]), millis)
    }

    pub fn act(id: Id, kind: ActionKind, millis: u64) -> Self {
        Self::ask(Request::Act { id, kind, no_backup: false }, millis)
    }
}
