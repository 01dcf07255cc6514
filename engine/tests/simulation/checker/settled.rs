//! What must hold once all has come to rest.

use super::*;

impl Checker {
    /// What is still under way, and not paused.
    pub async fn busy(&self) -> Option<String> {
        let (engine, caller) = (self.replicas.engine(0).await.1, operator());
        for id in all_ids() {
            let Ok(view) = engine.queries.instance(&caller, &reference(id)).await else { continue };
            let bindings = engine.queries.bindings(&caller, &reference(id)).await.unwrap_or_default();
            let mut operations = bindings.into_iter().map(|it| it.last_operation).chain([view.last_operation]);
            let running = operations.find(|it| it.state == OperationState::InProgress);
            if let Some(running) = running.filter(|_| view.standing != PhaseName::Paused) {
                return Some(format!("on {id}, {running:?}"));
            }
        }
        let rollouts = engine.rollouts.list(&caller, Some(SERVER)).await.unwrap_or_default();
        rollouts
            .iter()
            .find(|it| it.state == RolloutState::Running || !it.moving.is_empty())
            .map(|it| format!("{it:?}"))
    }

    /// Once nothing has gone wrong for a good while. Tenants then put data in what is ready, and what the operator
    /// allowed for it is used up.
    pub async fn check_settled(&mut self) -> Checked {
        self.check().await?;
        let busy = self.busy().await;
        ensure!(busy.is_none(), 2, "this does not end: {}", busy.unwrap_or_default());
        let (chaos, engine) = (self.replicas.chaos.clone(), self.replicas.engine(0).await.1);
        let all = async {
            self.check_deleted(&engine)?;
            self.check_runs_end()?;
            let rollouts = engine.rollouts.list(&operator(), Some(SERVER)).await.unwrap_or_default();
            rollouts.iter().take(1).for_each(|_| self.tally.note("rollout ended"));
            for id in all_ids() {
                let Some(seen) = self.see(&engine, id).await else { continue };
                let parent = self.see(&engine, seen.view.parent.as_deref().unwrap_or_default()).await.map(|it| it.view);
                if seen.view.standing != PhaseName::Paused {
                    self.check_instance(&engine, id, &seen, parent.as_ref()).await?;
                    self.tampered.remove(&seen.view.slug);
                }
            }
            Ok(())
        };
        chaos.suspended(all).await
    }

    async fn check_instance(&mut self, engine: &Engine, id: Id, seen: &Seen, parent: Option<&InstanceView>) -> Checked {
        let Seen { view, parameters, design } = seen;
        let (slug, number) = generation(&view.last_operation);
        for (name, data) in self.destroyed.extract_if(.., |(_, data)| data.id == id) {
            let is_its_doing = data.wanted_after == format!("{slug}.{}", number - 1);
            ensure!(
                !(is_its_doing && claims_no_change(&view.last_operation)),
                2,
                "{name} is gone, but {:?}",
                view.last_operation
            );
        }
        if view.standing == PhaseName::Lost {
            ensure!(self.robbed.contains(slug), 5, "{id} has lost data that nobody took: {}", view.message);
            self.tally.note("data lost");
        }
        if view.standing != PhaseName::Ready {
            ensure!(!view.message.is_empty(), 2, "{id} is {} for no cause", view.standing);
            return Ok(());
        }
        ensure!(
            parent
                .is_none_or(|it| [PhaseName::Ready, PhaseName::Paused].contains(&it.standing) && it.trouble.is_none()),
            2,
            "{id} is ready, but its parent is {parent:?}"
        );
        self.check_built(seen)?;
        let mut left = self.left_of(|owner| owner == slug);
        left.retain(|name| design.wanted(parameters).all(|resource| resource.name(slug) != *name));
        let bound = self.slugs_of(Kind::Binding);
        left.retain(|name| bound.iter().all(|binding| member(binding) != *name));
        ensure!(left.is_empty(), 1, "{id} is ready, and {left:?} is left behind");
        for resource in design.wanted(parameters).filter(|resource| resource.kind() == "disk") {
            let uid = self.replicas.world.lock().things[&resource.name(slug)].uid;
            let wanted_after = format!("{slug}.{number}");
            self.data.insert(
                uid,
                Data { id, heirs: Vec::new(), resource: *resource, is_allowed: false, may_go_at: None, wanted_after },
            );
        }
        self.check_data_settled(id, seen)?;
        let bindings = engine.queries.bindings(&operator(), &reference(id)).await.unwrap_or_default();
        for binding in &bindings {
            let given = self.credentials.iter().find(|(key, _)| **key == (id, &binding.id)).map(|(_, given)| given);
            if let Some(given) = given.filter(|_| [PhaseName::Ready, PhaseName::Degraded].contains(&binding.standing)) {
                let world = self.replicas.world.lock();
                let user = given["user"].as_str().and_then(|user| world.things.get(user));
                let works = user.is_some_and(|user| user.settings["password"] == given["password"]);
                ensure!(works, 2, "the login of {id}/{} fails, and it is {binding:?}", binding.id);
            }
            if binding.message.contains("--allow credentials") {
                self.tally.note("credentials held back");
            }
        }
        if bindings.iter().all(|binding| binding.standing == PhaseName::Ready) {
            self.may_get_credentials.remove(id);
        }
        Ok(())
    }

    /// The servers that have lost data.
    pub async fn lost(&self) -> Vec<Id> {
        let (engine, mut lost) = (self.replicas.engine(0).await.1, Vec::new());
        for id in SERVERS {
            lost.extend(self.see(&engine, id).await.filter(|it| it.view.standing == PhaseName::Lost).map(|_| id));
        }
        lost
    }

    pub async fn check_repaired(&self, id: Id) -> Checked {
        ensure!(!self.lost().await.contains(&id), 2, "the repair of {id} was accepted, but it is still lost");
        Ok(())
    }
}
