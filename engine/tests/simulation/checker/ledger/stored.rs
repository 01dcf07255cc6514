//! What the checker reads of the stored records: all that callers are told follows from them.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value};

pub fn read<T: DeserializeOwned>(body: &[u8]) -> T {
    #[derive(Deserialize)]
    struct Envelope<T> {
        value: T,
    }
    serde_json::from_slice::<Envelope<T>>(body).expect("a record").value
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    pub runs: Vec<Run>,
    pub backups: Backups,
    pub purged_at: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub struct Backups {
    pub all: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub id: String,
    pub reason: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub number: u64,
    pub kind: ActionKind,
    pub trigger: Value,
    pub requested_by: String,
    pub job: Option<Job>,
    pub backup: Option<String>,
    pub description: String,
    pub has_succeeded: Option<bool>,
    pub finished_at: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ActionKind {
    Backup,
    Restore(Source),
    Drill(Source),
    Action {},
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Source {
    pub slug: String,
    pub backup: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    pub at: Named,
    pub forget: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub spec: Spec,
    pub deletion: Option<IgnoredAny>,
    pub loading: Option<Source>,
    pub common: Common,
}

#[derive(Deserialize)]
pub struct Spec {
    #[serde(default)]
    pub reserved: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Common {
    pub slug: String,
    pub owner: sutler_engine::Owner,
    pub milestone: String,
    pub operation: Operation,
}

#[derive(Deserialize)]
pub struct Operation {
    pub task: Value,
}

impl Log {
    pub fn running(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.finished_at.is_none())
    }
}

impl Instance {
    pub fn has_been_ready(&self) -> bool {
        self.common.milestone == "provisioned"
    }

    pub fn is_going(&self) -> bool {
        self.deletion.is_some() || self.common.operation.task.get("delete").is_some()
    }
}
