//! Programs without supervision, and servers without tunnels.

use std::{path::PathBuf, process::Stdio};

use async_trait::async_trait;
use sutler_compositions::{
    host::{Output, Program, Route, Router, Runner},
    provider::{Cluster, Error, Result},
};
use tokio::{io::AsyncWriteExt, process::Command};

/// Runs programs as plain children. A dropped run is killed, whatever `Program::stop` says.
#[derive(Clone, Copy, Default)]
pub struct DirectRunner;

#[async_trait]
impl Runner for DirectRunner {
    async fn run(&self, program: Program) -> Result<Output> {
        let name = &program.command[0];
        let failed = |error| Error::permanent(format!("cannot run {name}")).because(error);
        let mut command = Command::new(on_path(name));
        command.args(&program.command[1..]).env_clear().envs(&program.env).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(dir) = &program.dir {
            command.current_dir(dir);
        }
        let mut child = command.spawn().map_err(failed)?;
        let (mut input, stdin) = (child.stdin.take().expect("piped"), &program.stdin);
        let (_, output) = tokio::join!(async move { input.write_all(stdin).await }, child.wait_with_output());
        let output = output.map_err(failed)?;
        Ok(Output { code: output.status.code(), stdout: output.stdout, stderr: output.stderr })
    }
}

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file()).unwrap_or_else(|| name.into())
}

/// Dials every server at the address given.
#[derive(Clone, Copy, Default)]
pub struct DirectRouter;

#[async_trait]
impl Router for DirectRouter {
    async fn route(&self, _cluster: &Cluster, host: &str, port: u16) -> Result<Route> {
        Ok(Route { host: host.to_owned(), port, tunnel: None })
    }
}
