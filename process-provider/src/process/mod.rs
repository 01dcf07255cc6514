//! The `process` kind: a local program that runs for as long as the broker does.

mod folder;
mod keeper;
mod spec;

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use folder::Folder;
use keeper::Keeper;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spec::Spec;
use sutler_compositions::{
    digest,
    host::Host,
    kind::{Endpoint, Kind, Placement, Supports, schema_of},
    logs::{LogQuery, Logs},
    provider::{Comparison, Deletion, Error, Forecast, Health, Observation, Provider, Request, Result, State},
};

use crate::{
    create_private_dir,
    supervisor::{Supervisor, read_log},
};

pub fn kind() -> Kind {
    Kind {
        name: "process",
        schema: schema_of::<Spec>,
        readable: &["dir"],
        listed: &[],
        choosers: &["/command/0"],
        folders: &[],
        templated: &[],
        generated: false,
        renews: false,
        may_host: |_| true,
        endpoint: |spec| spec["port"].as_u64().map(|port| Endpoint::Listens { port }),
        supports: Supports { restart: true, ..Supports::default() },
        identity: |_, name| json!(name),
        predict: |_, _| json!({}),
        placement: |_| Placement::Elsewhere,
    }
}

/// It is first stored while there is no folder, so any folder found after that is ours.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// The program may have put data in the folder.
    used: bool,
    /// The files that the catalog put there.
    files: BTreeSet<String>,
}

pub struct Processes {
    supervisor: Arc<Supervisor>,
    root: PathBuf,
    allowed: bool,
    keepers: Mutex<HashMap<String, Arc<Keeper>>>,
    /// The token of each program's latest restart.
    restarts: Mutex<HashMap<String, String>>,
}

impl Processes {
    pub fn new(supervisor: Arc<Supervisor>, root: PathBuf, allowed: bool) -> Self {
        Self { supervisor, root, allowed, keepers: Mutex::default(), restarts: Mutex::default() }
    }

    fn check_allowed(&self) -> Result<()> {
        let advice = "local programs are switched off: start Sutler with --allow-processes and SQLite (--state FILE)";
        if self.allowed { Ok(()) } else { Err(Error::permanent(advice)) }
    }

    fn inspect(&self, request: &Request) -> Result<(Spec, Folder, Memo)> {
        self.check_allowed()?;
        let (spec, folder) = (Spec::of(request)?, Folder::new(&self.root, &request.name));
        if request.memo.is_null() && folder.path.exists() && !request.permits.adopt {
            return Err(Error::permanent(format!("{} exists, and Sutler did not make it", folder.path.display())));
        }
        Ok((spec, folder, request.memo()?))
    }

    fn keeper(&self, request: &Request) -> Option<Arc<Keeper>> {
        self.keepers.lock().get(&request.name).cloned()
    }

    /// The keeper stays listed until its program has ended, in case this call is cut off.
    async fn stop(&self, request: &Request) {
        if let Some(keeper) = self.keeper(request) {
            keeper.stop().await;
            self.keepers.lock().remove(&request.name);
        }
    }
}

#[async_trait]
impl Provider for Processes {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _host: &dyn Host) -> Result<Observation> {
        let (_, folder, memo) = self.inspect(request)?;
        let idle = Health::Waiting("not started yet".into());
        let (state, health) = match self.keeper(request).filter(|keeper| !keeper.is_stopped()) {
            _ if memo.used && folder.is_gone() => (State::Lost(loss(&folder)), Health::Failed(loss(&folder))),
            Some(keeper) if keeper.digest == digest::of_json(&request.spec) => {
                let drift =
                    keeper.overcome_crash().map(|cause| State::Drifted(format!("{cause}, and was started again")));
                (drift.unwrap_or(State::Current), keeper.health())
            }
            _ if memo.used || !folder.is_gone() => (State::Outdated, idle),
            _ => (State::Absent, idle),
        };
        Ok(observation(state, health, &folder, &memo))
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let (spec, folder, before) = self.inspect(request)?;
        if before.used && folder.is_gone() && !request.permits.repair {
            return Err(Error::permanent(loss(&folder)));
        }
        let digest = digest::of_json(&request.spec);
        // Its keeper has mended that drift already.
        let is_kept = |keeper: &Arc<Keeper>| keeper.digest == digest && !keeper.is_stopped() && !folder.is_gone();
        if let Some(keeper) = self.keeper(request).filter(is_kept).filter(|keeper| keeper.forget_crash()) {
            return Ok(observation(State::Current, keeper.health(), &folder, &before));
        }
        self.stop(request).await;
        create_private_dir(&folder.path).map_err(|error| disk_error(&folder, error))?;
        for stale in before.files.iter().filter(|name| !spec.files.contains_key(*name)) {
            // It fails where the program has put something of its own in the file's place.
            let _ = folder.remove_file(stale);
        }
        let memo = Memo { used: true, files: spec.files.keys().cloned().collect() };
        if json!(memo) != request.memo {
            host.checkpoint(json!(memo)).await?;
        }
        let keeper = Keeper::start(self.supervisor.clone(), folder.clone(), spec, digest, host.waker());
        let health = keeper.health();
        self.keepers.lock().insert(request.name.clone(), Arc::new(keeper));
        Ok(observation(State::Current, health, &folder, &memo))
    }

    async fn delete(&self, request: &Request, _host: &dyn Host) -> Result<Deletion> {
        if !request.memo.is_null() {
            self.check_allowed()?;
            self.forget(request).await;
            let folder = Folder::new(&self.root, &request.name);
            folder.remove().await.map_err(|error| disk_error(&folder, error))?;
        }
        Ok(Deletion::Gone)
    }

    async fn preview(&self, request: &Request, comparison: Comparison<'_>, _: &dyn Host) -> Result<Forecast> {
        self.check_allowed()?;
        let needs_restart = comparison.before.is_some_and(|before| *before.spec != request.spec);
        Spec::of(request).map(|_| Forecast { needs_restart, ..Forecast::default() })
    }

    /// The folder, by a path without links.
    async fn uids(&self, request: &Request, _host: &dyn Host) -> Result<Vec<String>> {
        let folder = Folder::new(&self.root, &request.name);
        match folder.path.canonicalize() {
            Ok(path) => Ok(vec![format!("process/{}", path.display())]),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(disk_error(&folder, error)),
        }
    }

    async fn restart(&self, request: &Request, token: &str, _host: &dyn Host) -> Result<Health> {
        self.check_allowed()?;
        let is_new = self.restarts.lock().insert(request.name.clone(), token.into()).is_none_or(|last| last != token);
        // One that does not run is about to be started, which will do.
        let Some(keeper) = self.keeper(request).filter(|keeper| !keeper.is_stopped()) else {
            return Ok(Health::Waiting("not started yet".into()));
        };
        if is_new {
            keeper.restart();
        }
        Ok(keeper.health())
    }

    async fn logs(&self, request: &Request, query: &LogQuery, _host: &dyn Host) -> Result<Option<Logs>> {
        let folder = Folder::new(&self.root, &request.name);
        let log = read_log(&folder.lock).await.map_err(|error| disk_error(&folder, error))?;
        Ok(Some(query.select(&request.name, &log).into()))
    }

    /// Nothing could stop the program later, so only its folder is kept.
    async fn forget(&self, request: &Request) {
        self.stop(request).await;
        self.restarts.lock().remove(&request.name);
    }
}

fn observation(state: State, health: Health, folder: &Folder, memo: &Memo) -> Observation {
    let readable = json!({"dir": folder.path.to_string_lossy()});
    Observation { state, health, readable, memo: json!(memo), ..Observation::default() }
}

fn loss(folder: &Folder) -> String {
    format!("its folder {} is gone, with the data in it", folder.path.display())
}

fn disk_error(folder: &Folder, error: io::Error) -> Error {
    Error::transient(format!("cannot change {}", folder.path.display())).because(error)
}
