//! The operator's switches on one instance.

use jiff::Timestamp;

use crate::{Caller, Engine, Error, InstanceRef, InstanceView, Result, Standing, Subject, record::Instance};

impl Engine {
    /// Nothing of a paused instance or its bindings is touched, and it takes no requests.
    pub async fn pause(&self, caller: &Caller, reference: &InstanceRef) -> Result<InstanceView> {
        self.control(caller, reference, "pause", |instance, _| {
            instance.paused = true;
            Ok(())
        })
        .await
    }

    pub async fn resume(&self, caller: &Caller, reference: &InstanceRef) -> Result<InstanceView> {
        self.control(caller, reference, "resume", |instance, timeout| {
            instance.paused = false;
            instance.must_be_active()?;
            if instance.work.operation.is_running() {
                instance.work.operation.extend(timeout);
            }
            Ok(())
        })
        .await
    }

    /// Accepts that what was lost is gone, and lets it be made anew, empty.
    pub async fn repair(&self, caller: &Caller, reference: &InstanceRef) -> Result<InstanceView> {
        self.control(caller, reference, "repair", |instance, timeout| {
            instance.must_be_active()?;
            if instance.standing() != Standing::Lost {
                let standing = instance.standing().name();
                return Err(Error::Unsupported(format!(
                    "instance '{}' has lost nothing: it is {standing}",
                    instance.id
                )));
            }
            instance.repair_until = Timestamp::now().checked_add(timeout).ok();
            Ok(())
        })
        .await
    }

    async fn control(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        action: &str,
        edit: impl Fn(&mut Instance, std::time::Duration) -> Result<()>,
    ) -> Result<InstanceView> {
        let answer = async {
            caller.must_be_operator(&format!("{action} an instance"))?;
            let read = self.visible(caller, reference).await?;
            let timeout = self.timeout(&*self.shelf.get(&read.spec.revision).await?);
            let edited = self.amend(&read, |instance| {
                edit(instance, timeout)?;
                instance.work.note(format!("{action} requested by {}", caller.name));
                Ok(())
            });
            Ok(InstanceView::from(&*edited.await?.0))
        };
        let answer = answer.await;
        self.audited(caller, action, Some(&Subject::Instance(reference.clone())), answer).await
    }
}
