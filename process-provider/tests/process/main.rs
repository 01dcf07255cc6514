//! Real programs under the real supervisor. This binary stands in for `sutler`: it starts itself in other roles.

mod port;
mod process;
mod supervisor;

use std::{
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use rustix::process::Pid;
use serde_json::Value;
use sutler_compositions::provider::Provider;
use sutler_process_provider::{Supervisor, providers, supervise_main};
use sutler_tests::{provider::Rig, wait::eventually};

const ROLE: &str = "in-a-role";

/// Runs one test of this binary, for which `in_a_role` is true.
fn role_command(test: &str) -> Vec<String> {
    [std::env::current_exe().unwrap().to_str().unwrap(), "--nocapture", "--exact", test, ROLE].map(Into::into).into()
}

fn in_a_role() -> bool {
    std::env::args().any(|argument| argument == ROLE)
}

fn supervise_command() -> Vec<String> {
    role_command("supervise_refuses_to_be_run_by_hand")
}

#[test]
fn supervise_refuses_to_be_run_by_hand() {
    if in_a_role() {
        supervise_main();
        std::process::exit(0);
    }
    let command = supervise_command();
    let output = Command::new(&command[0]).args(&command[1..]).stdin(Stdio::null()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("for Sutler's own use"));
}

fn supervisor() -> Arc<Supervisor> {
    Arc::new(Supervisor::new(supervise_command(), Arc::new(|| true)))
}

fn provider(kind: &str, dir: &Path, allowed: bool) -> Arc<dyn Provider> {
    providers(supervisor(), dir.into(), allowed).into_iter().find(|it| it.kind().name == kind).unwrap()
}

fn rig(kind: &str, spec: Value, dir: &Path, allowed: bool) -> Rig {
    let dir = dir.to_owned();
    Rig::new(kind, spec, move || providers(supervisor(), dir.clone(), allowed))
}

async fn pid_in(file: &Path) -> Pid {
    eventually("the program has written its id", || async {
        Pid::from_raw(std::fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok()?)
    })
    .await
}

fn is_running(pid: Pid) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.as_raw_nonzero().to_string()]).output().unwrap();
    state.stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

async fn ended(pid: Pid) {
    eventually("the program has ended", || async { !is_running(pid) }).await;
}
