//! What a plan would do, and whether it may.

use std::collections::BTreeSet;

use sutler_compositions::provider::{Action, Error, Request, Result};

use crate::{
    memo::Finding,
    messages::{self, Message, listed},
    spec::Spec,
};

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// In the state, but no longer out there.
    vanished: BTreeSet<String>,
    /// Out there, and brought into the state by an `import` block.
    pub imports: BTreeSet<String>,
    /// Outputs change, or the state alone does.
    bookkeeping: bool,
}

pub struct Step {
    pub address: String,
    pub action: Action,
    /// Its creation never finished, so nobody has been given it.
    tainted: bool,
}

impl Plan {
    pub fn parse(stdout: &[u8]) -> Result<Self> {
        let mut plan = Self::default();
        for message in messages::parse(stdout) {
            match message {
                Message::PlannedChange { change } => {
                    if change.importing.is_some() {
                        plan.imports.insert(change.resource.addr.clone());
                    }
                    let action = match change.action.as_str() {
                        "noop" | "read" => continue,
                        "move" | "import" | "remove" | "forget" => {
                            plan.bookkeeping = true;
                            continue;
                        }
                        "create" => Action::Create,
                        "update" => Action::Update,
                        "delete" => Action::Delete,
                        // An action that is not known here is taken for the worst.
                        _ => Action::Replace,
                    };
                    plan.steps.push(Step {
                        address: change.resource.addr,
                        action,
                        tainted: change.reason == "tainted",
                    });
                }
                Message::ResourceDrift { change } if change.action == "delete" => {
                    plan.vanished.insert(change.resource.addr);
                }
                Message::Outputs { outputs } => plan.bookkeeping |= outputs.values().any(|it| it.action != "noop"),
                // Only a warning to OpenTofu, but a misspelt name would silently leave the default in force.
                Message::Diagnostic { diagnostic } if diagnostic.summary == "Value for undeclared variable" => {
                    let name = diagnostic.detail.split('"').nth(1).unwrap_or_default();
                    return Err(Error::permanent(format!("`vars` has `{name}`, which the module does not declare")));
                }
                _ => {}
            }
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && !self.bookkeeping
    }

    pub fn addresses(&self, action: Action) -> BTreeSet<String> {
        self.steps.iter().filter(|step| step.action == action).map(|step| step.address.clone()).collect()
    }

    /// What it creates for the first time.
    pub fn additions(&self) -> BTreeSet<String> {
        &self.addresses(Action::Create) - &self.vanished
    }

    /// The steps that need `Permits::destroy`. `removable` is from `Memo::removable`.
    pub fn destructive<'a>(&'a self, spec: &Spec, removable: &BTreeSet<String>) -> Vec<&'a Step> {
        let undone = |step: &Step| step.action == Action::Delete && removable.contains(&step.address);
        let steps = self.steps.iter().filter(|step| matches!(step.action, Action::Delete | Action::Replace));
        steps.filter(|step| !step.tainted && !spec.is_disposable(&step.address) && !undone(step)).collect()
    }

    /// Describes what may have held data, is gone, and would be made again empty. Where data may be
    /// destroyed, its loss is mere drift.
    pub fn loss(&self, spec: &Spec, request: &Request) -> Option<String> {
        let remade = &self.addresses(Action::Create) & &self.vanished;
        let lost: Vec<_> = remade.iter().filter(|address| !spec.is_disposable(address)).collect();
        (!lost.is_empty() && !request.permits.destroy).then(|| format!("{} no longer exists", listed(lost)))
    }

    /// Refuses to drop data without the permit.
    pub fn check(&self, spec: &Spec, request: &Request, removable: &BTreeSet<String>) -> Result<()> {
        let destructive = self.destructive(spec, removable);
        if !destructive.is_empty() && !request.permits.destroy {
            return Err(Error::permanent(format!(
                "the change would {}, which may hold data; only the operator can allow that",
                listed(destructive.into_iter().map(Step::describe))
            )));
        }
        Ok(())
    }

    /// For the plan of an unchanged spec.
    pub fn finding(&self, spec: &Spec, request: &Request) -> Option<Finding> {
        if let Some(loss) = self.loss(spec, request) {
            Some(Finding::Lost(loss))
        } else if !self.steps.is_empty() {
            let steps = listed(self.steps.iter().map(Step::describe));
            Some(Finding::Drifted(format!("it no longer matches its module, which needs to {steps}")))
        } else {
            self.bookkeeping.then(|| Finding::Drifted("its outputs have changed".into()))
        }
    }
}

impl Step {
    fn describe(&self) -> String {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update => "update",
            Action::Replace => "replace",
            Action::Delete => "delete",
        };
        format!("{verb} {}", self.address)
    }
}
