//! A reader's terminal: bash with a clean environment, the built `sutler`, and stand-ins for what is not here.

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use sutler_tests::{
    Broker,
    broker::{ADMIN_TOKEN, Ran, binary},
    repo_root,
    wait::eventually,
};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub struct Shell {
    home: TempDir,
    variables: Vec<(String, String)>,
}

impl Shell {
    pub fn new() -> Self {
        let shell = Self { home: TempDir::new().unwrap(), variables: Vec::new() };
        fs::create_dir(shell.path("bin")).unwrap();
        symlink(binary(), shell.path("bin/sutler")).unwrap();
        shell
    }

    /// Logged in as the operator.
    pub fn at(broker: &Broker) -> Self {
        Self::new().env("SUTLER_URL", &broker.url).env("SUTLER_TOKEN", ADMIN_TOKEN)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), value.as_ref().to_str().unwrap().to_owned()));
        self
    }

    /// Makes a part of the checkout appear under a name.
    pub fn link(self, name: &str, target: impl AsRef<Path>) -> Self {
        symlink(repo_root().join(target), self.path(name)).unwrap();
        self
    }

    /// A program that notes its arguments for `calls`, and then runs `script`.
    pub fn stand_in(self, name: &str, script: &str) -> Self {
        let note = r#"{ printf '%s\0' "${0##*/}" "$@"; echo; } >>~/calls"#;
        let path = self.write(&format!("bin/{name}"), &format!("#!/usr/bin/env bash\n{note}\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        self
    }

    /// The stand-ins' command lines since the last look.
    pub fn calls(&self) -> Vec<Vec<String>> {
        let noted = self.read("calls");
        self.write("calls", "");
        noted.split_terminator("\0\n").map(|call| call.split('\0').map(String::from).collect()).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["--norc", "-euo", "pipefail", "-c", script]).current_dir(&self.home).env_clear();
        command.env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()));
        command.env("HOME", self.home.path()).env("SUTLER_OFFLINE", "true").envs(self.variables.iter().cloned());
        command
    }

    pub async fn try_run(&self, script: &str) -> Ran {
        Ran::of(&mut self.command(script)).await
    }

    /// Every command must succeed. Gives what they printed.
    pub async fn run(&self, script: &str) -> String {
        let ran = self.try_run(script).await;
        assert_eq!(ran.code, Some(0), "{script}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// For a script that goes on running. Waits until it has printed these words.
    pub async fn start(&self, script: &str, words: &str) -> Running {
        let mut command = self.command(&format!("exec >printed 2>&1\n{script}"));
        self.write("printed", "");
        let mut running = Running(command.stdin(Stdio::null()).process_group(0).spawn().unwrap());
        eventually(&format!("`{words}` is printed"), || {
            let printed = self.read("printed");
            assert!(running.0.try_wait().unwrap().is_none(), "{script}\nended: {}", self.read("printed"));
            std::future::ready(if printed.contains(words) { Ok(()) } else { Err(printed) })
        })
        .await;
        running
    }
}

/// Killed on drop, with its children.
pub struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

#[track_caller]
pub fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in\n{text}");
    }
}
