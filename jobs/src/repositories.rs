//! Work on a repository that involves no command of the catalog's.

use std::{path::PathBuf, sync::Arc};

use sutler_compositions::{
    host::{Program, Runner, Stop},
    job::{Repository, Snapshot},
    provider::{Error, Result},
};

use crate::{
    ending::with_last_lines,
    restic::{self, NO_REPOSITORY, WRONG_KEY, checked_id},
    scratch::{Scratch, disk_error},
    shell,
};

pub struct Repositories {
    pub runner: Arc<dyn Runner>,
    pub root: PathBuf,
}

impl Repositories {
    pub async fn forget(&self, repository: &Repository, backups: &[String]) -> Result<()> {
        if backups.is_empty() {
            return Ok(());
        }
        let ids = backups.iter().map(|id| checked_id(id));
        let arguments = std::iter::once(Ok("expire")).chain(ids).collect::<Result<Vec<_>>>()?;
        let scratch = self.scratch()?;
        self.run(writing(&scratch, &arguments, repository)).await.map(drop)
    }

    pub async fn save(&self, repository: &Repository, tag: &str, file: Vec<u8>) -> Result<()> {
        if file.is_empty() {
            return Err(Error::permanent("restic cannot store an empty file"));
        }
        // From a pipe, restic could not tell the end of the file from that of its writer.
        let scratch = self.scratch()?;
        tokio::fs::write(scratch.file(), file).await.map_err(|error| disk_error(&scratch.file(), error))?;
        let saved = self.run(writing(&scratch, &["save_file", tag], repository)).await?;
        saved.map(drop).ok_or_else(|| Error::transient("the repository has vanished"))
    }

    pub async fn list(&self, repository: &Repository) -> Result<Vec<Snapshot>> {
        let scratch = self.scratch()?;
        let Some(output) = self.run(reading(&scratch, &["list"], repository)).await? else { return Ok(Vec::new()) };
        restic::listed(&output).ok_or_else(|| Error::permanent("restic's list of snapshots cannot be read"))
    }

    pub async fn read(&self, repository: &Repository, backup: &str) -> Result<Vec<u8>> {
        let scratch = self.scratch()?;
        let read = self.run(reading(&scratch, &["read_file", checked_id(backup)?], repository)).await?;
        read.ok_or_else(|| Error::permanent("there is no such repository"))?;
        tokio::fs::read(scratch.file()).await.map_err(|error| disk_error(&scratch.file(), error))
    }

    /// No job has a name with a dot.
    fn scratch(&self) -> Result<Scratch> {
        Scratch::create(self.root.join(format!("restic.{}", uuid::Uuid::new_v4())))
    }

    /// What restic printed, or nothing if there is no such repository.
    async fn run(&self, program: Program) -> Result<Option<String>> {
        let output = self.runner.run(program).await?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.code {
            Some(0) => Ok(Some(printed)),
            Some(NO_REPOSITORY) => Ok(None),
            Some(127) => Err(Error::permanent("cannot run restic: it is not in Sutler's PATH")),
            Some(code) => Err(Error::new(
                with_last_lines(&format!("restic exited with code {code}"), &restic::messages(&printed)),
                code == WRONG_KEY || printed.contains("failed to find snapshot"),
            )),
            None => Err(Error::transient("restic was killed")),
        }
    }
}

/// Restic's own locks guard it, so a replica that does not lead may run it too.
fn writing(scratch: &Scratch, arguments: &[&str], repository: &Repository) -> Program {
    Program { read_only: true, ..scratch.restic(shell::restic(arguments), repository) }
}

/// It takes no lock.
fn reading(scratch: &Scratch, arguments: &[&str], repository: &Repository) -> Program {
    Program { stop: Stop::Kill, ..writing(scratch, arguments, repository) }
}
