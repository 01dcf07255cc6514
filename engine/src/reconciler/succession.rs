//! The steps by which resources pass to a successor, once it is admitted. Each can be repeated.

use std::time::Duration;

use super::{LOOK_AGAIN, converge::Pass};
use crate::records::{Instance, Predecessor, Successor};
use crate::repository::Room;
use crate::support::{Next, Result};

const AT_ONCE: Next = Next { after: Some(Duration::ZERO), back_off: false };

impl Pass<'_, Instance> {
    /// Nothing else is done for a record while its predecessor exists.
    pub(super) async fn succeed(&self, predecessor: &Predecessor) -> Result<Next> {
        let (repository, instance) = (&self.reconciler.repository, self.instance);
        let (key, own) = (instance.key(), instance.as_successor());
        let before = repository.instances.fresh(&predecessor.instance.key()).await?;
        if before.is_some_and(|before| before.successor.as_ref() == Some(&own)) {
            return Ok(Next::NEVER.within(LOOK_AGAIN));
        }
        if predecessor.has_given {
            self.limit_deleted().await?;
            let release = |instance: &mut Instance| {
                instance.predecessor = None;
                Ok(())
            };
            repository.amend(instance, Room::Ending, release).await?;
        } else {
            let is_empty = |latest: &Instance| latest.as_successor() == own && latest.awaits_resources();
            if repository.instances.delete_if(&key, is_empty).await?.is_none() {
                repository.release_instance(instance).await;
            }
        }
        Ok(AT_ONCE)
    }

    /// It runs as a pass of the predecessor's, so no effect of that record is under way.
    pub(super) async fn give_way(&self, successor: &Successor) -> Result<Next> {
        let repository = &self.reconciler.repository;
        let (instances, now) = (&repository.instances, repository.clock.now());
        let is_named = |it: &Instance| it.successor.as_ref() == Some(successor);
        let Some(instance) = instances.fresh(&self.instance.key()).await?.filter(|it| is_named(it)) else {
            return Ok(AT_ONCE);
        };
        let key = successor.instance.key();
        let given = instances.update(&key, Room::Ending, |next| {
            self.reconciler.election.must_be_held()?;
            if next.as_successor() == *successor && next.common.is_admitted() && next.awaits_resources() {
                let operation = &next.common.operation;
                let timeout = operation.deadline.duration_since(operation.started_at).unsigned_abs();
                next.inherit(&instance, timeout, now);
            }
            Ok(())
        });
        match given.await?.map(|(next, ())| next).filter(|next| next.as_successor() == *successor) {
            Some(next) if next.awaits_resources() => Ok(Next::NEVER.within(LOOK_AGAIN)),
            Some(next) => {
                let left = self.leave(&instance, successor).await;
                // The successor's passes only wait, so its operation can end in time only from here.
                if let Err(error) = &left {
                    let _ = self.reconciler.report_error(instances, &*next, self.writer.term, error).await;
                }
                left.map(|()| Next::NEVER)
            }
            // It was withdrawn. One that has the resources cannot go before this record does.
            None => {
                let take_back = |instance: &mut Instance| {
                    instance.successor.take_if(|named| named == successor);
                    Ok(())
                };
                repository.amend(&instance, Room::Ending, take_back).await.map(|_| AT_ONCE)
            }
        }
    }

    async fn leave(&self, instance: &Instance, successor: &Successor) -> Result<()> {
        let repository = &self.reconciler.repository;
        for (key, noted) in &instance.children {
            let follow = |child: &mut Instance| {
                if child.common.uid() == noted.slug && child.parent == Some(instance.reference()) {
                    child.parent = Some(successor.instance.clone());
                }
                Ok(())
            };
            repository.instances.update(key, Room::Ending, follow).await?;
        }
        let is_this = |latest: &Instance| latest.successor.as_ref() == Some(successor);
        let is_deleted_now = instance.deletion.is_none() && !instance.is_spare();
        let done = is_deleted_now.then(|| instance.common.operation.as_succeeded(repository.clock.now()));
        repository.retire(&repository.instances, instance, done.as_ref(), is_this).await?;
        done.inspect(|done| self.writer.report_ending(done));
        repository.release_instance(instance).await;
        Ok(())
    }
}
