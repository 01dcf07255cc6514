//! Destroys all that is in the state.

use std::fs;

use sutler_compositions::{
    host::Host,
    provider::{Error, Request, Result},
};

use crate::{
    apply::save,
    memo::Memo,
    plan::Plan,
    provider::Tofu,
    recovery,
    spec::{Spec, covers},
    workspace::{Purpose, STATE, Workspace, on_disk},
};

impl Tofu {
    pub async fn destroy(&self, request: &Request, host: &dyn Host) -> Result<()> {
        let mut memo: Memo = request.memo()?;
        if memo.key.is_empty() {
            return Ok(());
        }
        let spec = Spec::of(request)?;
        recovery::collect(self, &mut memo, host).await?;
        let _slot = self.pool.slot(request.urgent).await;
        let mut workspace = Workspace::open(self, Purpose::Destroy, &spec, request, &mut memo, host).await?;
        recovery::adopt(&workspace, &spec, request, &mut memo, host).await?;

        let mut addresses = Vec::from_iter(workspace.addresses().await?);
        if request.permits.rollback {
            let found: Vec<_> = addresses.extract_if(.., |address| memo.imported.contains(address)).collect();
            if !found.is_empty() {
                workspace.run("state rm", &Vec::from_iter(found.iter().map(String::as_str))).await?;
                save(workspace.state().await?, &memo, host).await?;
            }
        }
        if addresses.is_empty() {
            return Ok(());
        }
        let (first, rest): (Vec<&str>, Vec<&str>) = addresses
            .iter()
            .map(String::as_str)
            .partition(|address| spec.delete_first.keys().any(|pattern| covers(pattern, address)));
        if !first.is_empty() {
            self.destroy_all_but(&workspace, &rest).await.map_err(|error| with_advice(error, &spec))?;
            workspace.run("state rm", &first).await?;
            memo.applied = None;
            save(workspace.state().await?, &memo, host).await?;
        }
        let program = workspace.destroy_program();
        self.change(&mut workspace, program, &Plan::default(), &mut memo, host).await
    }

    /// OpenTofu always destroys what depends on a thing before the thing itself, such as a bucket's encryption
    /// before the bucket. So this runs on a copy of the state that lacks the rest. The copy is never stored: if
    /// this is cut off, the next try finds out what is gone.
    async fn destroy_all_but(&self, workspace: &Workspace<'_>, rest: &[&str]) -> Result<()> {
        let whole = workspace.state().await?.unwrap_or_default();
        if !rest.is_empty() {
            workspace.run("state rm", rest).await?;
        }
        let mut program = workspace.destroy_program();
        program.scratch = Some(workspace.path(""));
        workspace.stdout("destroy", self.runner.run(program).await?)?;
        let file = workspace.path(STATE);
        on_disk(move || fs::write(file, whole)).await
    }
}

fn with_advice(error: Error, spec: &Spec) -> Error {
    if !error.permanent {
        return error;
    }
    let advice: Vec<&str> = spec.delete_first.values().map(String::as_str).collect();
    error.map_message(|message| format!("{} ({message})", advice.join(" ")))
}
