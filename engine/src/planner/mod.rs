//! Works out what an instance should be and what a change would do, and holds the gate that every removal passes.
//! It writes nothing.

mod actions;
mod adoption;
mod answer;
mod change;
mod context;
mod credentials;
mod gate;
mod inputs;
mod logins;
mod matching;
mod moves;
mod offline;
mod overlap;
mod password;
mod plan;
mod redactor;
mod renewal;
mod replay;
mod reshaped;
mod resources;
mod rotating;
mod upgrade;

use std::{collections::BTreeMap, sync::Arc};

use sutler_compositions::{
    host::{SecretReader, Waker},
    kind::{Kind, Kinds},
    provider::Provider,
};

use self::password::Passwords;
pub(crate) use self::{
    actions::{BackupStore, Effect, default_params, load_steps},
    adoption::{Candidate, LABEL, Takeover, check_label},
    answer::{new_flaws, refusal_by_platforms},
    change::{LateFindings, PreviewOptions},
    context::{Checkpoints, EntryWriter, ProviderContext},
    credentials::credentials_harm,
    gate::{Disposal, Gate, Mandate},
    inputs::Gathered,
    logins::Logins,
    matching::{LeftOver, MatchScope, Matched, Matcher},
    overlap::awaits_deletion,
    password::{memo_during, next_password},
    replay::{Replayed, binding_walk, replay},
    upgrade::{is_lower, own_data_version},
};
pub use self::{
    adoption::{SecretKey, Seed},
    moves::{check_plan_change, check_revision_change},
    offline::{Baseline, revision_objections},
    plan::{ChangePlan, InnerDiff, ResourceChange},
};
use crate::records::Subject;
use crate::repository::Repository;

/// Gives what asks for another pass over an instance or binding.
pub(crate) type Wakers = Box<dyn Fn(Subject, String) -> Waker + Send + Sync>;

pub(crate) struct Planner {
    pub repository: Arc<Repository>,
    pub kinds: Kinds,
    pub providers: BTreeMap<&'static str, Arc<dyn Provider>>,
    secret_reader: Arc<dyn SecretReader>,
    wakers: Wakers,
}

/// The kinds that the engine provides itself.
pub fn kinds() -> Vec<Kind> {
    vec![password::kind()]
}

impl Planner {
    pub fn new(
        repository: Arc<Repository>,
        mut providers: Vec<Arc<dyn Provider>>,
        secret_reader: Arc<dyn SecretReader>,
        wakers: Wakers,
    ) -> Self {
        providers.push(Arc::new(Passwords(repository.random.clone())));
        Self {
            repository,
            kinds: providers.iter().map(|provider| provider.kind()).collect(),
            providers: providers.into_iter().map(|provider| (provider.kind().name, provider)).collect(),
            secret_reader,
            wakers,
        }
    }
}
