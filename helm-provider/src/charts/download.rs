//! Downloading one chart.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use sutler_compositions::provider::{Error, Result};

use crate::{
    program::{Command, Helm, Lane, disk_error},
    spec::{Source, Spec},
};

/// Go's and HTTP's words for trouble that passes. Helm tells nothing else of a failed download.
const PASSING: [&str; 12] = [
    "connection refused",
    "connection reset",
    "i/o timeout",
    "TLS handshake timeout",
    "Client.Timeout",
    "no such host",
    "EOF",
    "Too Many Requests",
    "Internal Server Error",
    "Bad Gateway",
    "Service Unavailable",
    "Gateway Timeout",
];

/// The login goes in Helm's own settings files, inside a private folder.
pub async fn download(spec: &Spec, helm: &Helm) -> Result<Vec<u8>> {
    let scratch = helm.scratch()?;
    let write = |name: &str, contents: &str| fs::write(scratch.path().join(name), contents).map_err(disk_error);
    let failed = |mut error: Error| {
        error.permanent &= !PASSING.iter().any(|words| error.message.contains(words));
        error.within(format!("cannot download chart {}", spec.chart))
    };
    let run = |args| helm.run(Command { args, scratch: Some(scratch.path()), ..Command::default() }, Lane::Background);
    let mut args = vec!["pull".to_owned(), "--destination=download".into(), "--registry-config=logins.json".into()];
    args.extend(spec.version.iter().map(|version| format!("--version={version}")));
    args.extend(spec.plain_http.then(|| "--plain-http".into()));
    if let Some(certificate) = &spec.ca_cert {
        write("ca.pem", certificate)?;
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
                write("logins.json", &json!({"auths": {registry: {"auth": auth}}}).to_string())?;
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
            write("repositories.yaml", &crate::manifest::json(&json!({"repositories": [repository]})))?;
            run(vec!["repo".into(), "update".into()]).await.map_err(failed)?;
            format!("source/{}", spec.chart)
        }
    };
    let folder = scratch.path().join("download");
    fs::create_dir(&folder).map_err(disk_error)?;
    run([args, vec!["--".into(), reference]].concat()).await.map_err(failed)?;
    let archive = fs::read_dir(folder).map_err(disk_error)?.next();
    let archive = archive.ok_or_else(|| Error::permanent(format!("Helm downloaded nothing for {}", spec.chart)))?;
    archive.and_then(|archive| fs::read(archive.path())).map_err(disk_error)
}
