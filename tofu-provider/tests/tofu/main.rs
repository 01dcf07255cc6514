//! The `tofu` kind against the real OpenTofu, with the small providers.

mod changes;
mod crashes;
mod drift;
mod sources;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use serde_json::{Value, json};
use sutler_compositions::{
    host::{Output, Program, Runner},
    provider::{Observation, Provider, Request, Result},
};
use sutler_tests::{
    provider::{self as drive, DirectRunner, MemoryHost},
    tofu,
};
use sutler_tofu_provider::Settings;
use tempfile::TempDir;

#[derive(Default)]
struct CountingRunner(AtomicUsize);

#[async_trait]
impl Runner for CountingRunner {
    async fn run(&self, program: Program) -> Result<Output> {
        self.0.fetch_add(1, Ordering::SeqCst);
        DirectRunner.run(program).await
    }
}

/// One resource, with a folder that stands for the cloud.
struct Site {
    provider: Arc<dyn Provider>,
    runner: Arc<CountingRunner>,
    request: Request,
    host: MemoryHost,
    cache: TempDir,
    outside: TempDir,
}

const FOREIGN_RUN_WAIT: std::time::Duration = std::time::Duration::from_secs(3);

fn provider(runner: Arc<dyn Runner>, cache: &Path) -> Arc<dyn Provider> {
    let env = [("PATH".into(), "/usr/bin:/bin".into()), ("TF_CLI_CONFIG_FILE".into(), tofu::mirror_config())];
    let settings = Settings {
        program: tofu::installed("tofu/bin/tofu"),
        env: env.into(),
        runs: Some(4),
        foreign_run_wait: FOREIGN_RUN_WAIT,
    };
    sutler_tofu_provider::provider(runner, cache.to_owned(), settings)
}

impl Site {
    fn new(module: &str) -> Self {
        let (cache, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let vars = match module {
            "note" => json!({"file": outside.path().join("note")}),
            _ => json!({"folder": outside.path()}),
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tofu/modules").join(module);
        let runner = Arc::<CountingRunner>::default();
        Self {
            provider: provider(runner.clone(), cache.path()),
            runner,
            request: drive::request(json!({"module": "./module", "vars": vars})),
            host: MemoryHost::new().with_folder("./module", folder),
            cache,
            outside,
        }
    }

    fn restart(&mut self) {
        self.provider = provider(self.runner.clone(), self.cache.path());
    }

    fn set(&mut self, variable: &str, value: impl Into<Value>) {
        self.request.spec["vars"][variable] = value.into();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.outside.path().join(name)
    }

    fn runs(&self) -> usize {
        self.runner.0.load(Ordering::SeqCst)
    }

    fn work_folders(&self) -> usize {
        std::fs::read_dir(self.cache.path().join("tofu/runs")).unwrap().count()
    }

    /// Gives the outputs.
    async fn converge(&self) -> Result<Value> {
        Ok(drive::converge(&*self.provider, &self.request, &self.host).await?.readable["outputs"].take())
    }

    async fn observe(&self) -> Observation {
        drive::observe(&*self.provider, &self.request, &self.host).await.unwrap()
    }

    async fn destroy(&self) -> Result<()> {
        drive::destroy(&*self.provider, &self.request, &self.host).await
    }
}
