//! A private folder with a copy of the module and its encrypted state, and the commands that run there.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sutler_compositions::{
    host::{Host, Output, Program, Stop},
    provider::{Error, Request, Result},
    secrets::Secrets,
};
use tempfile::TempDir;

use crate::{
    config::{self, Config},
    memo::Memo,
    messages,
    plan::Plan,
    plugins::{ARCHIVES, Cache, PLUGIN_CACHE},
    provider::Tofu,
    source,
    spec::Spec,
};

pub const STATE: &str = "state";
const PLAN: &str = "plan";
/// A link to standard input: variables reach neither the disk nor the command line, and JSON has no expressions.
const VARIABLES: &str = "variables.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Plan,
    Destroy,
}

pub struct Workspace<'a> {
    tofu: &'a Tofu,
    folder: TempDir,
    _claim: fs::File,
    root: PathBuf,
    env: BTreeMap<String, String>,
    variables: Vec<u8>,
    secrets: Secrets,
    /// For `Memo::pinned_providers`.
    pub pinned_providers: String,
}

#[derive(Deserialize)]
pub struct OutputValue {
    #[serde(default)]
    pub value: Value,
    pub sensitive: bool,
}

impl<'a> Workspace<'a> {
    /// Ready to plan. Gives the memo a key if it has none.
    pub async fn open(
        tofu: &'a Tofu,
        purpose: Purpose,
        spec: &Spec,
        request: &Request,
        memo: &mut Memo,
        host: &dyn Host,
    ) -> Result<Self> {
        let state = if memo.key.is_empty() {
            memo.key = hex::encode(rand::random::<[u8; 32]>());
            None
        } else {
            host.attachment().await?
        };
        if state.is_none() && memo.applied.is_some() {
            // Carrying on would make everything a second time.
            return Err(Error::permanent("its OpenTofu state is missing from the store"));
        }
        let (runs, prefix) = (tofu.runs.clone(), format!("{}-", request.name));
        let (folder, claim) = on_disk(move || {
            fs::create_dir_all(&runs)?;
            let private = fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(runs)?;
            let claim = Cache::claim(folder.path())?;
            symlink("/dev/stdin", folder.path().join(VARIABLES))?;
            if let Some(state) = state {
                fs::write(folder.path().join(STATE), state)?;
            }
            Ok((folder, claim))
        })
        .await?;

        let Config { files, variables } = Config::new(spec, &folder.path().join(STATE));
        let mut workspace = Self {
            tofu,
            root: folder.path().to_owned(),
            env: environment(tofu, spec, request, &memo.key, folder.path()),
            folder,
            _claim: claim,
            variables: Value::Object(variables).to_string().into_bytes(),
            secrets: memo.secrets(),
            pinned_providers: String::new(),
        };
        workspace.secrets.add(&memo.key);
        tofu.settings.inherited.secrets().for_each(|secret| workspace.secrets.add(secret));
        workspace.secrets.add_input(request.spec.clone());
        workspace.root = source::place(&workspace, spec, host).await?;
        let root = workspace.root.clone();
        on_disk(move || files.iter().try_for_each(|(name, file)| fs::write(root.join(name), file.to_string()))).await?;
        memo.downloads = source::place_calls(&workspace, spec, host).await? || !spec.is_local();
        workspace.pinned_providers = tofu.plugins.init(&workspace, purpose, spec, memo, host).await?;
        Ok(workspace)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The module's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn name(&self) -> String {
        self.folder.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the folder outlives this value, because it may hold the only copy of the newest state.
    pub fn keep(&mut self, keep: bool) {
        self.folder.disable_cleanup(keep);
    }

    pub async fn state(&self) -> Result<Option<Vec<u8>>> {
        read_state(self.folder.path()).await
    }

    pub async fn download_modules(&self, caller: &Path) -> Result<()> {
        let program = Program { dir: Some(caller.to_owned()), ..self.program("get", &["-json"]) };
        self.stdout("get", self.tofu.runner.run(program).await?).map(drop)
    }

    pub async fn init(&self, module: &Path, arguments: &[&str]) -> Result<()> {
        let mut program = self.program("init", &[&["-json"], arguments].concat());
        program.dir = Some(module.to_owned());
        // So that the archive of a killed download goes with the work folder.
        program.env.insert("TMPDIR".into(), self.path(ARCHIVES).to_string_lossy().into_owned());
        self.stdout("init", self.tofu.runner.run(program).await?).map(drop)
    }

    /// It prints a report whether or not the module is valid.
    pub async fn validate(&self) -> Result<Output> {
        self.tofu.runner.run(self.program("validate", &["-json"])).await
    }

    /// Has the providers read the state.
    pub async fn try_state(&self) -> Result<()> {
        self.run("plan", &["-json", "-refresh=false"]).await.map(drop)
    }

    /// Plans, and saves the plan.
    pub async fn plan(&self) -> Result<Plan> {
        Plan::parse(&self.run("plan", &["-json", &format!("-out={}", self.path(PLAN).display())]).await?)
    }

    /// The saved plan with all its values, secret ones too.
    pub async fn show_plan<T: DeserializeOwned>(&self) -> Result<T> {
        self.read("show", &["-json", &self.path(PLAN).to_string_lossy()]).await
    }

    pub async fn outputs(&self) -> Result<BTreeMap<String, OutputValue>> {
        self.read("output", &["-json"]).await
    }

    /// All that is in the state.
    pub async fn addresses(&self) -> Result<BTreeSet<String>> {
        if self.state().await?.is_none() {
            return Ok(BTreeSet::new());
        }
        Ok(String::from_utf8_lossy(&self.run("state list", &[]).await?).lines().map(str::to_owned).collect())
    }

    pub fn apply_program(&self) -> Program {
        self.changing(&["-json", &self.path(PLAN).to_string_lossy()])
    }

    pub fn destroy_program(&self) -> Program {
        self.changing(&["-json", "-destroy", "-auto-approve"])
    }

    fn changing(&self, arguments: &[&str]) -> Program {
        Program { stop: Stop::Interrupt, read_only: false, scratch: None, ..self.program("apply", arguments) }
    }

    /// For a command that changes nothing outside.
    pub async fn run(&self, command: &str, arguments: &[&str]) -> Result<Vec<u8>> {
        self.stdout(command, self.tofu.runner.run(self.program(command, arguments)).await?)
    }

    async fn read<T: DeserializeOwned>(&self, command: &str, arguments: &[&str]) -> Result<T> {
        // Serde's own message may quote a secret value.
        serde_json::from_slice(&self.run(command, arguments).await?)
            .map_err(|_| Error::permanent(format!("`tofu {command}` printed something other than the JSON expected")))
    }

    pub fn stdout(&self, command: &str, output: Output) -> Result<Vec<u8>> {
        match output.code {
            Some(0) => Ok(output.stdout),
            _ => Err(messages::failure(command, &output, |text| self.secrets.scrub(text))),
        }
    }

    fn program(&self, command: &str, arguments: &[&str]) -> Program {
        let variables = format!("-var-file={}", self.path(VARIABLES).display());
        let words = [self.tofu.settings.program.as_str()].into_iter().chain(command.split(' '));
        Program {
            command: words.chain(["-no-color", &variables]).chain(arguments.iter().copied()).map(Into::into).collect(),
            env: self.env.clone(),
            dir: Some(self.root.clone()),
            stdin: self.variables.clone(),
            stop: Stop::Kill,
            read_only: true,
            scratch: Some(self.folder.path().to_owned()),
        }
    }
}

fn environment(tofu: &Tofu, spec: &Spec, request: &Request, key: &str, folder: &Path) -> BTreeMap<String, String> {
    let defaults = [
        ("HOME", folder.to_string_lossy().into_owned()),
        ("CHECKPOINT_DISABLE", "1".into()),
        ("GIT_TERMINAL_PROMPT", "0".into()),
        ("TF_IN_AUTOMATION", "1".into()),
        ("TF_VAR_sutler_labels", config::labels(request)),
        ("TF_VAR_sutler_usage_labels", config::literal(&serde_json::json!(request.usage_labels).to_string())),
    ];
    let fixed = [
        ("TF_ENCRYPTION", config::encryption(key)),
        ("TF_INPUT", "0".into()),
        ("TF_PLUGIN_CACHE_DIR", folder.join(PLUGIN_CACHE).to_string_lossy().into_owned()),
        // Or else each new revision downloads its providers again. Only whole packages are linked there.
        ("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1".into()),
    ];
    let owned = |(name, value): (&str, String)| (name.to_owned(), value);
    let chosen: BTreeMap<_, _> = tofu.settings.env.clone().into_iter().chain(spec.env()).collect();
    let inherited = tofu.settings.inherited.beside(&chosen, spec);
    defaults.map(owned).into_iter().chain(inherited).chain(chosen).chain(fixed.map(owned)).collect()
}

/// The state in a work folder, unless there is none or it is half written: OpenTofu rewrites it in place.
pub async fn read_state(folder: &Path) -> Result<Option<Vec<u8>>> {
    let file = folder.join(STATE);
    on_disk(move || match fs::read(file) {
        Ok(bytes) => Ok(serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok().then_some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    })
    .await
}

pub async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    result.map_err(|error| Error::transient("OpenTofu's work folder cannot be used").because(error))
}
