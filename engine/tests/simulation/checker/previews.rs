//! Compares a preview with the update that follows it.

use super::*;

pub struct Preview {
    before: Seen,
    plan: ChangePlan,
}

impl Checker {
    /// Guarantee 4, first half: a preview changes nothing. `None` if the instance is in no state to compare.
    pub async fn preview(&mut self, id: Id, request: UpdateRequest) -> Result<Option<Preview>, String> {
        let (chaos, engine) = (self.replicas.chaos.clone(), self.replicas.engine(0).await.1);
        // Purges, scheduled backups and drills run whenever their time has come.
        let may_be_purging = self.stored_slugs().len() > self.live_slugs(&engine).len();
        let may_be_busy = may_be_purging || self.designs[0].care.is_some();
        let preview = async {
            let before = self.see(&engine, id).await.filter(|it| it.view.standing == PhaseName::Ready)?;
            let writes = self.replicas.records.lock().version;
            let plan = engine.operations.preview_update(&operator(), &reference(id), request).await.ok()?;
            Some((Preview { before, plan }, self.replicas.records.lock().version - writes))
        };
        let Some((preview, writes)) = chaos.suspended(preview).await else { return Ok(None) };
        let is_the_previews = |owner: &str| !may_be_busy || owner == preview.before.view.slug;
        let has_effect = self.replicas.world.lock().effects.iter().any(|it| is_the_previews(&it.thing.owner));
        ensure!(!has_effect && (writes == 0 || may_be_busy), 4, "a preview changed something");
        self.effects.clear();
        Ok(Some(preview))
    }

    /// Guarantee 4, second half: the update did what its preview showed, and nothing else.
    pub async fn compare(&mut self, Preview { before, plan }: &Preview, update: &Update, is_flaky: bool) -> Checked {
        let engine = self.replicas.engine(0).await.1;
        let after = self.see(&engine, update.id).await.ok_or("guarantee 1: an updated instance is gone")?;
        let (slug, ending) = (&before.view.slug, &after.view.last_operation);
        let effects: Vec<_> = self.effects.iter().filter(|effect| effect.thing.owner == *slug).collect();
        self.tally.note("preview compared with its update");
        let is_refused =
            |change: &&sutler_engine::ResourceChange| change.destructive && !update.allow.contains(&change.address);
        if !plan.problems.is_empty() || plan.changes.iter().any(|change| is_refused(&change)) {
            let is_unchanged = after.view.revision == before.view.revision && after.parameters == before.parameters;
            // In an outage, a problem may come to light only halfway.
            let is_undone = is_flaky && !plan.changes.iter().any(|it| is_refused(&it)) && claims_no_change(ending);
            ensure!(
                (effects.is_empty() || is_undone) && is_unchanged,
                4,
                "the preview objected with {plan:?}, yet {effects:?} happened"
            );
            return Ok(());
        }
        // An address is known only later, so only the update can tell that it changes.
        let was_unknown = before.design.shows_address && ending.description.contains("(address)");
        let lacks_backup = ending.description.starts_with("taking a backup first");
        ensure!(!ending.refused || was_unknown || lacks_backup, 4, "the preview had no objection, yet {ending:?}");
        for old in before.design.wanted(&before.parameters) {
            let identity = |it: &Resource| (it.address(), it.thing, it.other_host, it.in_namespace);
            let is_weaker = |new: &Resource| (old.keep && !new.keep) || (new.disposable && !old.disposable);
            let is_weakened =
                after.design.wanted(&after.parameters).any(|new| identity(new) == identity(old) && is_weaker(new));
            ensure!(!is_weakened || update.allow.contains(&old.address()), 5, "{old:?} lost its protection unasked");
        }
        let designs = || self.designs.iter().chain([&before.design]).flat_map(|design| &design.resources);
        let names = |address: &str, name: &str| {
            designs().any(|it| address.starts_with(&format!("r{}", it.slot)) && it.name(slug) == name)
        };
        for effect in effects.iter().filter(|_| ending.state == OperationState::Succeeded) {
            let name = effect.along_with.as_ref().unwrap_or(&effect.name);
            let mut shown = plan.changes.iter().filter(|change| names(&change.address, name));
            let is_shown = shown.any(|change| match effect.action {
                Action::Create => matches!(change.action, Action::Create | Action::Replace),
                Action::Delete => matches!(change.action, Action::Delete | Action::Replace),
                Action::Replace => !change.inside.is_empty(),
                Action::Update => true,
            });
            ensure!(is_shown, 4, "{effect:?} was not in the preview: {plan:?}");
        }
        Ok(())
    }
}
