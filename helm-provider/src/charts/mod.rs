//! Charts: a folder of the revision, or a download that is pinned to it, or a folder with downloaded dependencies.

pub mod constants;
mod dependencies;
mod download;
mod files;
mod traits;

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use sutler_compositions::{
    digest,
    host::Host,
    provider::{Error, Result},
};
use tokio::sync::OnceCell;

pub use self::traits::Traits;
use self::{dependencies::Dependency, download::download, files::Files};
use crate::{
    program::{Helm, disk_error},
    spec::{Source, Spec},
};

pub struct Charts {
    /// Holds `DIGEST.tgz`, `DIGEST/` for a folder with its dependencies, and `DIGEST-crds/`.
    dir: PathBuf,
    helm: Helm,
    /// By revision and source. The lock lets one caller of many download.
    downloads: Mutex<HashMap<(String, String), Slot>>,
    /// By digest.
    inspections: Mutex<HashMap<String, Arc<OnceCell<Arc<Inspection>>>>>,
}

type Slot = Arc<tokio::sync::Mutex<Option<Download>>>;

struct Download {
    digest: String,
    pinned: bool,
}

struct Inspection {
    traits: Traits,
    missing: Result<Vec<Dependency>>,
}

/// What to do about a download that the revision has not pinned.
#[derive(Clone, Copy, PartialEq)]
pub enum Fetch {
    Never,
    /// For a preview, which stores nothing.
    Unpinned,
    Pin,
}

#[derive(Clone)]
enum Location {
    /// A path in the catalog.
    Folder(String),
    Cache(PathBuf),
}

pub struct Chart {
    pub digest: String,
    pub traits: Traits,
    location: Location,
}

impl Location {
    async fn path(&self, host: &dyn Host) -> Result<PathBuf> {
        match self {
            Self::Folder(path) => std::path::absolute(host.folder(path).await?).map_err(disk_error),
            Self::Cache(path) => Ok(path.clone()),
        }
    }
}

impl Chart {
    /// `host` is the one that the chart was got with.
    pub async fn path(&self, host: &dyn Host) -> Result<PathBuf> {
        self.location.path(host).await
    }
}

async fn in_background<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::transient_from)?
}

pub fn unpack(path: &std::path::Path) -> Result<Files> {
    Files::unpacked(path)
        .map_err(|error| Error::new("the chart cannot be read", error.raw_os_error().is_none()).because(error))
}

impl Charts {
    pub fn new(dir: PathBuf, helm: Helm) -> Self {
        Self { dir, helm, downloads: Mutex::default(), inspections: Mutex::default() }
    }

    /// Gives nothing only for `Fetch::Never`.
    pub async fn find(&self, spec: &Spec, host: &dyn Host, fetch: Fetch) -> Result<Option<Chart>> {
        let (digest, location) = match spec.source()? {
            Source::Folder(path) => match self.folder(path, spec, host, fetch).await? {
                Some(found) => found,
                None => return Ok(None),
            },
            Source::Registry(_) | Source::Repository(_) => match self.download(spec, host, fetch).await? {
                Some(digest) => (digest.clone(), Location::Cache(self.archive(&digest))),
                None => return Ok(None),
            },
        };
        let traits = self.inspect(&digest, &location, host).await?.traits;
        Ok(Some(Chart { digest, traits, location }))
    }

    pub async fn pin(&self, spec: &Spec, host: &dyn Host) -> Result<Chart> {
        self.find(spec, host, Fetch::Pin).await?.ok_or_else(|| Error::transient("the chart was not downloaded"))
    }

    /// A copy of the chart that has `crds/` and no templates.
    pub async fn crds(&self, chart: &Chart, host: &dyn Host) -> Result<PathBuf> {
        self.edited_copy(chart, host, "crds", traits::keep_only_crds).await
    }

    /// A copy of the chart that makes up no values, apart from keys and certificates.
    pub async fn with_constants(&self, chart: &Chart, host: &dyn Host) -> Result<Chart> {
        let location = Location::Cache(self.edited_copy(chart, host, "constants", constants::in_files).await?);
        Ok(Chart { digest: chart.digest.clone(), traits: chart.traits, location })
    }

    async fn edited_copy(&self, chart: &Chart, host: &dyn Host, name: &str, edit: fn(&mut Files)) -> Result<PathBuf> {
        let (source, copy) = (chart.path(host).await?, self.dir.join(format!("{}-{name}", chart.digest)));
        in_background(move || {
            if !copy.exists() {
                let mut files = unpack(&source)?;
                edit(&mut files);
                files.write(&copy).map_err(disk_error)?;
            }
            Ok(copy)
        })
        .await
    }

    async fn inspect(&self, digest: &str, location: &Location, host: &dyn Host) -> Result<Arc<Inspection>> {
        let cell = self.inspections.lock().entry(digest.to_owned()).or_default().clone();
        let inspect = || async {
            let path = location.path(host).await?;
            let inspection = |files| Inspection { traits: Traits::of(&files), missing: dependencies::missing(&files) };
            in_background(move || unpack(&path).map(inspection).map(Arc::new)).await
        };
        cell.get_or_try_init(inspect).await.cloned()
    }

    async fn folder(
        &self,
        path: &str,
        spec: &Spec,
        host: &dyn Host,
        fetch: Fetch,
    ) -> Result<Option<(String, Location)>> {
        let absent = || Error::permanent(format!("the chart {path} is not in the catalog"));
        let (own_digest, location) = (host.folder_digest(path).ok_or_else(absent)?, Location::Folder(path.into()));
        let missing = self.inspect(&own_digest, &location, host).await?.missing.clone()?;
        let Some(first) = missing.first() else { return Ok(Some((own_digest, location))) };
        if spec.login.is_some() && missing.iter().any(|other| other.host() != first.host()) {
            return Err(Error::permanent(
                "the chart's dependencies are on several hosts, and one `login` cannot be for all: put those that \
                 need none in charts/",
            ));
        }
        let mut archives = Vec::new();
        for dependency in &missing {
            let Some(digest) = self.download(&dependency.spec(spec), host, fetch).await? else { return Ok(None) };
            archives.push((format!("{}charts/{digest}.tgz", dependency.parent), self.archive(&digest)));
        }
        let digest = digest::of_json(&json!([own_digest, archives.iter().map(|it| &it.0).collect::<Vec<_>>()]));
        let whole = self.dir.join(&digest);
        if !whole.exists() {
            let (source, whole) = (location.path(host).await?, whole.clone());
            let assemble = move || {
                let mut files = Files::of_folder(&source)?;
                for (path, archive) in archives {
                    files.0.insert(path, fs::read(archive)?);
                }
                files.write(&whole)
            };
            in_background(|| assemble().map_err(disk_error)).await?;
        }
        Ok(Some((digest, Location::Cache(whole))))
    }

    fn archive(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{digest}.tgz"))
    }

    /// Gives the digest of the archive, which is then on disk.
    async fn download(&self, spec: &Spec, host: &dyn Host, fetch: Fetch) -> Result<Option<String>> {
        let key = format!("chart-{}", &digest::of_json(&json!([spec.chart, spec.repo, spec.version]))[..32]);
        let slot = self.downloads.lock().entry((host.revision().to_owned(), key.clone())).or_default().clone();
        let mut known = slot.lock().await;
        let on_disk = known.as_ref().filter(|download| self.archive(&download.digest).exists());
        if let Some(download) = on_disk.filter(|download| download.pinned || fetch == Fetch::Unpinned) {
            return Ok(Some(download.digest.clone()));
        }
        let (bytes, pinned) = match (host.pinned(&key).await?, on_disk) {
            (Some(bytes), _) => (bytes, true),
            (None, _) if fetch == Fetch::Never => return Ok(None),
            // What was previewed is what gets pinned.
            (None, Some(download)) => (fs::read(self.archive(&download.digest)).map_err(disk_error)?, false),
            (None, None) => (download(spec, &self.helm).await?, false),
        };
        let bytes = if fetch == Fetch::Pin && !pinned { host.pin(&key, bytes).await? } else { bytes };
        let digest = self.keep(&bytes)?;
        *known = Some(Download { digest: digest.clone(), pinned: pinned || fetch == Fetch::Pin });
        Ok(Some(digest))
    }

    fn keep(&self, bytes: &[u8]) -> Result<String> {
        let digest = digest::of_bytes(bytes);
        let write = || {
            fs::create_dir_all(&self.dir)?;
            let file = tempfile::NamedTempFile::new_in(&self.dir)?;
            fs::write(&file, bytes)?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.archive(&digest)).map(drop)?)
        };
        if !self.archive(&digest).exists() {
            write().map_err(disk_error)?;
        }
        Ok(digest)
    }
}
