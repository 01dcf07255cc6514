//! How an operation stands, and waiting for its end.

use std::time::Duration;

use super::Receipt;
use crate::{
    Caller, Engine, OperationState, Progress, Result, Subject,
    record::{Token, Work},
    table::{Row, Table},
};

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

impl Engine {
    /// Without a token of ours, tells of the latest operation.
    pub async fn poll(&self, caller: &Caller, subject: &Subject, token: Option<&str>) -> Result<Polled> {
        let token = token.and_then(Token::parse);
        let polled = match subject {
            Subject::Instance(instance) => poll(&self.instances, &instance.key(), Some(caller), token).await?,
            Subject::Binding(binding) => poll(&self.bindings, &binding.key(), Some(caller), token).await?,
        };
        polled.ok_or_else(|| subject.not_found())
    }

    /// What `poll` would say, if it can be told without asking the store.
    pub fn poll_memory(&self, caller: &Caller, subject: &Subject, token: Option<&str>) -> Option<Progress> {
        let token = Token::parse(token?)?;
        let of = |work: &Work| (work.knows(&token) && work.is_visible_to(caller)).then(|| work.progress_at(&token));
        match subject {
            Subject::Instance(instance) => of(&self.instances.cached(&instance.key())?.work),
            Subject::Binding(binding) => of(&self.bindings.cached(&binding.key())?.work),
        }
    }

    /// Returns when the operation has ended, or tells how it stands after `patience`.
    pub async fn wait(&self, receipt: &Receipt, patience: Duration) -> Polled {
        let polled = match &receipt.subject {
            _ if receipt.progress.state != OperationState::InProgress => None,
            Subject::Instance(instance) => wait(&self.instances, &instance.key(), receipt, patience).await,
            Subject::Binding(binding) => wait(&self.bindings, &binding.key(), receipt, patience).await,
        };
        // The request was accepted, so a store that is away now changes nothing about the answer.
        polled.unwrap_or_else(|| Polled::Is(receipt.progress.clone()))
    }
}

async fn wait<T: Row>(table: &Table<T>, key: &str, receipt: &Receipt, patience: Duration) -> Option<Polled> {
    let token = Token::parse(&receipt.progress.operation)?;
    let has_ended =
        |row: Option<&T>| row.map(Row::work).is_none_or(|work| work.token() != token || !work.operation.is_running());
    let _ = tokio::time::timeout(patience, table.until(key, has_ended)).await;
    poll(table, key, None, Some(token)).await.ok().flatten()
}

async fn poll<T: Row>(
    table: &Table<T>,
    key: &str,
    caller: Option<&Caller>,
    token: Option<Token>,
) -> Result<Option<Polled>> {
    let row = match table.cached(key).filter(|row| token.as_ref().is_some_and(|token| row.work().knows(token))) {
        Some(row) => Some(row),
        None => table.fresh(key).await?,
    };
    let work = row.as_deref().map(Row::work).filter(|work| work.admitted);
    if work.zip(caller).is_some_and(|(work, caller)| !work.is_visible_to(caller)) {
        return Ok(None);
    }
    Ok(match (work, token) {
        (Some(work), None) => Some(Polled::Is(work.progress())),
        (Some(work), Some(token)) if token.slug == work.slug => Some(Polled::Is(work.progress_at(&token))),
        (_, Some(token)) if token.kind.removes() => Some(Polled::Gone),
        (_, Some(token)) => table.tombstone(key).filter(|gone| !gone.established).map(|_| {
            Polled::Is(Progress {
                operation: token.to_string(),
                kind: token.kind,
                state: OperationState::Failed,
                description: "it was deleted before it was ready".into(),
                refused: false,
                usable: false,
            })
        }),
        (None, None) => table.tombstone(key).filter(|gone| gone.admitted).map(|_| Polled::Gone),
    })
}

impl Work {
    /// Whether this copy of the record has caught up with the token's operation.
    fn knows(&self, token: &Token) -> bool {
        self.admitted && token.slug == self.slug && token.generation <= self.operation.generation
    }

    fn progress_at(&self, token: &Token) -> Progress {
        let asked = self.past.iter().find(|past| past.generation == token.generation);
        self.progress_of(asked.unwrap_or(&self.operation))
    }
}
