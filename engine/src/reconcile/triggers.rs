//! Which change to a record calls for whose pass.

use std::sync::Arc;

use sutler_compositions::host::Waker;

use super::Class;
use crate::{
    Engine, InstanceRef, Subject,
    record::{Binding, Instance, Work},
};

impl Engine {
    pub(crate) fn waker(&self, subject: Subject) -> Waker {
        let engine = self.me.clone();
        Arc::new(move || drop(engine.upgrade().inspect(|engine| engine.wake(&subject))))
    }

    pub(super) fn wake(&self, subject: &Subject) {
        self.wake_as(subject, Class::Check);
    }

    /// In the class that its operation calls for, or in `at_least` if that is more urgent.
    fn wake_as(&self, subject: &Subject, at_least: Class) {
        let lane = self.with_work(subject, |work| {
            let class = match subject {
                _ if !work.operation.is_running() => Class::Check,
                Subject::Instance(_) => Class::Operation,
                Subject::Binding(_) => Class::Bind,
            };
            (class.min(at_least), format!("{}/{}", work.owner.platform, work.owner.organization))
        });
        // One last pass over a subject that is gone clears what is remembered of it.
        let (class, tenant) = lane.unwrap_or((Class::Check, String::new()));
        self.queue.push(subject, class, &tenant);
    }

    pub(super) fn with_work<T>(&self, subject: &Subject, read: impl FnOnce(&Work) -> T) -> Option<T> {
        match subject {
            Subject::Instance(instance) => self.instances.cached(&instance.key()).map(|it| read(&it.work)),
            Subject::Binding(binding) => self.bindings.cached(&binding.key()).map(|it| read(&it.work)),
        }
    }

    pub(crate) fn instance_changed(&self, before: Option<&Instance>, after: Option<&Instance>) {
        let Some(latest) = after.or(before) else { return };
        let subject = Subject::Instance(latest.reference());
        let (is_asked, has_news, has_listed) = match before.zip(after) {
            Some((before, after)) => (
                wish_of(&before.work) != wish_of(&after.work)
                    || (before.paused, before.retired, before.repair_until)
                        != (after.paused, after.retired, after.repair_until)
                    || (after.work.is_closed() && before.bindings != after.bindings),
                shows_otherwise(before, after),
                before.work.status.listed != after.work.status.listed,
            ),
            None => (true, true, false),
        };
        if is_asked {
            self.wake(&subject);
        }
        for key in latest.bindings.keys().filter(|_| has_news || has_listed) {
            let awaits = |binding: &Arc<Binding>| has_news || binding.work.operation.is_running() || !binding.listed;
            if let Some(binding) = self.bindings.cached(key).filter(awaits) {
                self.wake(&Subject::Binding(binding.reference()));
            }
        }
        for hold in latest.children.values().filter(|_| has_news) {
            let platform = &hold.owner.as_ref().unwrap_or(&latest.work.owner).platform;
            self.wake(&Subject::Instance(InstanceRef::new(platform, &hold.id)));
        }
        let _ = self.changes.send(subject);
    }

    pub(crate) fn binding_changed(&self, before: Option<&Binding>, after: Option<&Binding>) {
        let Some(latest) = after.or(before) else { return };
        let subject = Subject::Binding(latest.reference());
        if before.map(|it| wish_of(&it.work)) != after.map(|it| wish_of(&it.work)) {
            self.wake(&subject);
        }
        if let Some(instance) = self.instances.cached(&latest.instance.key()) {
            let listing = |binding: Option<&Binding>| binding.filter(|it| it.listed).map(|it| readings(&it.work));
            let lists = self.shelf.cached(&instance.spec.revision).is_none_or(|pinned| pinned.uses.bindings);
            if instance.work.is_closed() || (lists && listing(before) != listing(after)) {
                self.wake_as(&Subject::Instance(instance.reference()), Class::Bind);
            }
        }
        let _ = self.changes.send(subject);
    }
}

fn wish_of(work: &Work) -> (&str, bool, u64) {
    (&work.slug, work.admitted, work.operation.generation)
}

fn readings(work: &Work) -> Vec<Option<serde_json::Value>> {
    work.status.resources.values().map(|entry| entry.readable.clone()).collect()
}

/// Whether its bindings and children may now come out differently.
fn shows_otherwise(before: &Instance, after: &Instance) -> bool {
    let is_read = !after.bindings.is_empty() || !after.children.is_empty();
    is_read
        && (before.spec != after.spec
            || before.standing() != after.standing()
            || before.work.operation.state != after.work.operation.state
            || readings(&before.work) != readings(&after.work))
}
