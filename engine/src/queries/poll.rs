//! How an operation stands, and waiting for its end.

use std::time::Duration;

use super::{
    Queries,
    view::{Progress, Receipt},
};
use crate::records::{Caller, Common, Managed, Milestone, OperationState, Subject, Token};
use crate::repository::Collection;
use crate::support::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Polled {
    Is(Progress),
    /// The delete or unbind has succeeded.
    Gone,
}

impl Polled {
    pub fn state(&self) -> OperationState {
        match self {
            Self::Is(progress) => progress.state,
            Self::Gone => OperationState::Succeeded,
        }
    }
}

impl Queries {
    /// Without a token of ours, tells of the latest operation.
    pub async fn poll(&self, caller: &Caller, subject: &Subject, token: Option<&str>) -> Result<Polled> {
        let token = token.and_then(Token::parse);
        let polled = match subject {
            Subject::Instance(instance) => {
                poll(&self.repository.instances, &instance.key(), Some(caller), token).await?
            }
            Subject::Binding(binding) => poll(&self.repository.bindings, &binding.key(), Some(caller), token).await?,
        };
        polled.ok_or_else(|| subject.not_found())
    }

    /// What `poll` would say, if it can be told without asking the store.
    pub fn poll_memory(&self, caller: &Caller, subject: &Subject, token: Option<&str>) -> Option<Progress> {
        let token = Token::parse(token?)?;
        let of = |common: &Common| {
            (knows(common, &token) && common.is_visible_to(caller)).then(|| progress_at(common, &token))
        };
        match subject {
            Subject::Instance(instance) => of(&self.repository.instances.cached(&instance.key())?.common),
            Subject::Binding(binding) => of(&self.repository.bindings.cached(&binding.key())?.common),
        }
    }

    /// Returns when the operation has ended, or tells how it stands after `patience`.
    pub async fn wait(&self, receipt: &Receipt, patience: Duration) -> Polled {
        let polled = match &receipt.subject {
            _ if receipt.progress.state != OperationState::InProgress => None,
            Subject::Instance(instance) => wait(&self.repository.instances, &instance.key(), receipt, patience).await,
            Subject::Binding(binding) => wait(&self.repository.bindings, &binding.key(), receipt, patience).await,
        };
        // The request was accepted, so a store that is away now changes nothing about the answer.
        polled.unwrap_or_else(|| Polled::Is(receipt.progress.clone()))
    }
}

async fn wait<T: Managed>(
    collection: &Collection<T>,
    key: &str,
    receipt: &Receipt,
    patience: Duration,
) -> Option<Polled> {
    let token = Token::parse(&receipt.progress.operation)?;
    let has_ended = |record: Option<&T>| {
        record.map(Managed::common).is_none_or(|common| common.token() != token || !common.operation.is_running())
    };
    let _ = tokio::time::timeout(patience, collection.until(key, has_ended)).await;
    poll(collection, key, None, Some(token)).await.ok().flatten()
}

async fn poll<T: Managed>(
    collection: &Collection<T>,
    key: &str,
    caller: Option<&Caller>,
    token: Option<Token>,
) -> Result<Option<Polled>> {
    let record =
        match collection.cached(key).filter(|record| token.as_ref().is_some_and(|token| knows(record.common(), token)))
        {
            Some(record) => Some(record),
            None => collection.fresh(key).await?,
        };
    let common = record.as_deref().map(Managed::common).filter(|common| common.is_admitted());
    if common.zip(caller).is_some_and(|(common, caller)| !common.is_visible_to(caller)) {
        return Ok(None);
    }
    Ok(match (common, token) {
        (Some(common), None) => Some(Polled::Is(Progress::of(common))),
        (Some(common), Some(token)) if token.slug == common.slug => Some(Polled::Is(progress_at(common, &token))),
        (_, Some(token)) if token.kind.removes() => Some(Polled::Gone),
        (_, Some(token)) => collection.tombstone(key).filter(|gone| *gone < Milestone::Provisioned).map(|_| {
            Polled::Is(Progress {
                operation: token.to_string(),
                kind: token.kind,
                state: OperationState::Failed,
                description: "it was deleted before it was ready".into(),
                refused: false,
                usable: false,
            })
        }),
        (None, None) => collection.tombstone(key).filter(|gone| *gone >= Milestone::Admitted).map(|_| Polled::Gone),
    })
}

/// Whether this copy of the record has caught up with the token's operation.
fn knows(common: &Common, token: &Token) -> bool {
    common.is_admitted() && token.slug == common.slug && token.generation <= common.operation.generation
}

fn progress_at(common: &Common, token: &Token) -> Progress {
    let asked = common.past.iter().find(|past| past.generation == token.generation);
    Progress::of_operation(common, asked.unwrap_or(&common.operation))
}
