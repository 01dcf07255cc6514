//! Charts: a folder of the revision, or a download that is pinned to it.

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde_json::json;
use sutler_compositions::{
    digest,
    host::Host,
    provider::{Error, Result},
};

use crate::{
    program::{Command, Helm, Lane, disk_error},
    spec::{Source, Spec},
};

pub struct Charts {
    /// Holds `DIGEST.tgz`.
    dir: PathBuf,
    /// By revision and source. The lock lets one caller of many download.
    downloads: Mutex<HashMap<(String, String), Slot>>,
}

type Slot = Arc<tokio::sync::Mutex<Option<Download>>>;

struct Download {
    digest: String,
    /// A preview downloads without pinning.
    pinned: bool,
}

pub struct Chart {
    pub path: PathBuf,
    pub digest: String,
}

fn pin_key(spec: &Spec) -> String {
    format!("chart-{}", &digest::of_json(&json!([spec.chart, spec.repo, spec.version]))[..32])
}

fn folder_digest(path: &str, host: &dyn Host) -> Result<String> {
    host.folder_digest(path).ok_or_else(|| Error::permanent(format!("the chart {path} is not in the catalog")))
}

impl Charts {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, downloads: Mutex::default() }
    }

    fn slot(&self, spec: &Spec, host: &dyn Host) -> Slot {
        self.downloads.lock().entry((host.revision().to_owned(), pin_key(spec))).or_default().clone()
    }

    fn archive(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{digest}.tgz"))
    }

    /// The chart's digest, if that takes no download.
    pub async fn digest(&self, spec: &Spec, host: &dyn Host) -> Result<Option<String>> {
        if let Source::Folder(path) = spec.source()? {
            return folder_digest(path, host).map(Some);
        }
        let slot = self.slot(spec, host);
        let mut known = slot.lock().await;
        if !known.as_ref().is_some_and(|download| download.pinned) {
            let Some(bytes) = host.pinned(&pin_key(spec)).await? else { return Ok(None) };
            *known = Some(Download { digest: self.keep(&bytes)?, pinned: true });
        }
        Ok(known.as_ref().map(|download| download.digest.clone()))
    }

    /// A download that is still on disk.
    pub fn cached(&self, digest: &str) -> Option<Chart> {
        let path = self.archive(digest);
        path.exists().then(|| Chart { path, digest: digest.to_owned() })
    }

    pub async fn get(&self, spec: &Spec, host: &dyn Host, helm: &Helm, pin: bool) -> Result<Chart> {
        if let Source::Folder(path) = spec.source()? {
            let digest = folder_digest(path, host)?;
            return Ok(Chart { digest, path: std::path::absolute(host.folder(path).await?).map_err(disk_error)? });
        }
        let (slot, key) = (self.slot(spec, host), pin_key(spec));
        let mut known = slot.lock().await;
        let on_disk = known.as_ref().and_then(|download| Some((self.cached(&download.digest)?, download.pinned)));
        let (bytes, pinned) = match on_disk {
            Some((chart, pinned)) if pinned || !pin => return Ok(chart),
            Some((chart, _)) => (fs::read(chart.path).map_err(disk_error)?, false),
            None => match host.pinned(&key).await? {
                Some(bytes) => (bytes, true),
                None => (download(spec, helm).await?, false),
            },
        };
        let bytes = if pin && !pinned { host.pin(&key, bytes).await? } else { bytes };
        let digest = self.keep(&bytes)?;
        *known = Some(Download { digest: digest.clone(), pinned: pinned || pin });
        Ok(Chart { path: self.archive(&digest), digest })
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
        if self.cached(&digest).is_none() {
            write().map_err(disk_error)?;
        }
        Ok(digest)
    }
}

/// The login goes in Helm's own settings files, inside the run's folder.
async fn download(spec: &Spec, helm: &Helm) -> Result<Vec<u8>> {
    let mut scratch = helm.scratch(Lane::Dry).await?;
    let command = |args| Command { args, values: String::new(), read_only: true, cluster: None };
    let failed = |error: Error| Error { message: format!("cannot download chart {}: {error}", spec.chart), ..error };
    let mut args = vec!["pull".to_owned(), "--destination=download".into(), "--registry-config=logins.json".into()];
    args.extend(spec.version.iter().map(|version| format!("--version={version}")));
    args.extend(spec.plain_http.then(|| "--plain-http".into()));
    if let Some(certificate) = &spec.ca_cert {
        scratch.write("ca.pem", certificate)?;
        args.push("--ca-file=ca.pem".into());
    }
    let reference = match spec.source()? {
        Source::Registry(reference) => {
            if let Some(login) = &spec.login {
                let registry = match reference.split('/').nth(2).unwrap_or_default() {
                    // Docker's settings know its own registry only under this name.
                    "docker.io" | "registry-1.docker.io" => "https://index.docker.io/v1/",
                    registry => registry,
                };
                let auth = STANDARD.encode(format!("{}:{}", login.username, login.password));
                scratch.write("logins.json", &json!({"auths": {registry: {"auth": auth}}}).to_string())?;
            }
            reference
        }
        Source::Repository(url) | Source::Folder(url) => {
            let repository = json!({
                "name": "source",
                "url": url,
                "username": spec.login.as_ref().map(|login| &login.username),
                "password": spec.login.as_ref().map(|login| &login.password),
                "caFile": spec.ca_cert.as_ref().map(|_| "ca.pem"),
            });
            scratch.write("repositories.yaml", &crate::manifest::json(&json!({"repositories": [repository]})))?;
            helm.run(command(vec!["repo".into(), "update".into()]), &mut scratch).await.map_err(failed)?;
            format!("source/{}", spec.chart)
        }
    };
    let folder = scratch.path().join("download");
    fs::create_dir(&folder).map_err(disk_error)?;
    helm.run(command([args, vec!["--".into(), reference]].concat()), &mut scratch).await.map_err(failed)?;
    let archive = fs::read_dir(folder).map_err(disk_error)?.next();
    let archive = archive.ok_or_else(|| Error::permanent(format!("Helm downloaded nothing for {}", spec.chart)))?;
    archive.and_then(|archive| fs::read(archive.path())).map_err(disk_error)
}
