use std::{
    fs,
    path::Path,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::process::{Pid, Signal, kill_process};
use sutler_compositions::{
    host::{Output, Program, Runner, Stop},
    provider::Result,
};
use sutler_process_provider::{SILENCE, Supervisor};
use sutler_tests::wait::eventually;
use tempfile::{TempDir, tempdir};
use tokio::{process::Child, task::JoinHandle};

use crate::{ended, in_a_role, is_running, pid_in, role_command, supervise_command, supervisor};

/// Has a child of its own, and on SIGINT prints and takes a while to save.
const WORKER: &str = "trap 'echo saving; sleep 0.3; echo saved >>saved; exit' INT
    cat; echo $PPID >supervisor; sleep 600 & echo $! >grandchild; wait";

fn shell(script: &str) -> Program {
    let env = [("PATH".into(), std::env::var("PATH").unwrap())].into();
    Program { command: ["sh", "-c", script].map(Into::into).into(), env, ..Program::default() }
}

fn worker(dir: &Path, stop: Stop) -> Program {
    Program { dir: Some(dir.into()), stop, ..shell(WORKER) }
}

async fn start_worker(supervisor: &Arc<Supervisor>, stop: Stop) -> (TempDir, JoinHandle<Result<Output>>, Pid) {
    let dir = tempdir().unwrap();
    let (supervisor, program) = (supervisor.clone(), worker(dir.path(), stop));
    let run = tokio::spawn(async move { supervisor.run(program).await });
    let grandchild = pid_in(&dir.path().join("grandchild")).await;
    (dir, run, grandchild)
}

#[tokio::test]
async fn input_output_and_code_pass_through() {
    let stdin: Vec<u8> = (0..3_000_000u32).map(|n| n as u8).collect();
    let scratch = tempdir().unwrap();
    let program =
        Program { stdin: stdin.clone(), scratch: Some(scratch.path().into()), ..shell("cat; echo oh >&2; exit 7") };
    let output = supervisor().run(program).await.unwrap();
    assert_eq!((output.code, output.stderr.as_slice()), (Some(7), b"oh\n".as_slice()));
    assert!(output.stdout == stdin);
    assert!(scratch.path().exists(), "the caller is there to read and remove it");
}

#[tokio::test]
async fn the_environment_is_exactly_what_was_given() {
    let env = [("TOKEN".into(), "a b\nc".into())].into();
    let output = supervisor().run(Program { command: vec!["env".into()], env, ..Program::default() }).await.unwrap();
    assert_eq!(output.stdout, b"TOKEN=a b\nc\n");
}

#[tokio::test]
async fn a_missing_program_is_named() {
    let program = Program { command: vec!["no-such-program".into()], ..Program::default() };
    let error = supervisor().run(program).await.err().unwrap();
    assert_eq!(error.message, "cannot run no-such-program: it is not in Sutler's PATH");
    assert!(error.permanent);
}

#[tokio::test]
async fn output_is_bounded() {
    let error = supervisor().run(shell("cat /dev/zero")).await.err().unwrap();
    assert_eq!(error.message, "sh printed more than 64 MiB");
    let output = supervisor().run(shell("head -c 3000000 /dev/zero >&2; echo last >&2")).await.unwrap();
    assert_eq!(output.stderr.len(), 1 << 20);
    assert!(output.stderr.ends_with(b"last\n"));
}

#[tokio::test]
async fn heartbeats_keep_a_long_run_alive_and_its_leftovers_are_killed() {
    let script = format!("sleep 600 & sleep {}; echo $!", SILENCE.as_secs() + 1);
    let output = supervisor().run(shell(&script)).await.unwrap();
    ended(Pid::from_raw(str::from_utf8(&output.stdout).unwrap().trim().parse().unwrap()).unwrap()).await;
}

#[tokio::test]
async fn a_dropped_run_is_killed_with_its_whole_group() {
    let supervisor = supervisor();
    let (dir, run, grandchild) = start_worker(&supervisor, Stop::Kill).await;
    run.abort();
    ended(grandchild).await;
    assert!(!dir.path().join("saved").exists());
}

#[tokio::test]
async fn a_dropped_run_is_interrupted_once_and_is_over_before_the_next_in_its_folder() {
    let supervisor = supervisor();
    let (dir, run, grandchild) = start_worker(&supervisor, Stop::Interrupt).await;
    run.abort();
    assert!(run.await.is_err());
    let next = supervisor.run(Program { dir: Some(dir.path().into()), ..shell("cat saved") }).await.unwrap();
    assert_eq!(next.stdout, b"saved\n");
    ended(grandchild).await;
}

#[tokio::test]
async fn losing_the_right_to_act_stops_runs_and_starts_none() {
    let leading = Arc::new(AtomicBool::new(true));
    let flag = leading.clone();
    let supervisor = Arc::new(Supervisor::new(supervise_command(), Arc::new(move || flag.load(Ordering::SeqCst))));
    let (dir, run, grandchild) = start_worker(&supervisor, Stop::Interrupt).await;
    leading.store(false, Ordering::SeqCst);
    assert!(!run.await.unwrap().err().unwrap().permanent);
    assert_eq!(fs::read(dir.path().join("saved")).unwrap(), b"saved\n");
    ended(grandchild).await;
    assert!(supervisor.run(shell("true")).await.err().unwrap().message.contains("was not started"));
}

#[tokio::test]
async fn a_signal_to_the_supervising_process_leaves_no_orphan() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (dir, run, grandchild) = start_worker(&supervisor(), Stop::Kill).await;
        kill_process(pid_in(&dir.path().join("supervisor")).await, signal).unwrap();
        assert!(!run.await.unwrap().err().unwrap().permanent);
        ended(grandchild).await;
    }
}

/// A broker in a process of its own, with a worker running.
async fn start_broker(dir: &Path) -> (Child, Pid) {
    fs::create_dir(dir.join("scratch")).unwrap();
    let command = role_command("supervisor::a_killed_broker_lets_its_program_save_and_leaves_nothing");
    let mut broker = tokio::process::Command::new(&command[0]);
    broker.args(&command[1..]).current_dir(dir).stdout(Stdio::null()).kill_on_drop(true);
    (broker.spawn().unwrap(), pid_in(&dir.join("grandchild")).await)
}

#[tokio::test]
async fn a_killed_broker_lets_its_program_save_and_leaves_nothing() {
    if in_a_role() {
        let program = Program { scratch: Some("scratch".into()), ..worker(Path::new("."), Stop::Interrupt) };
        return fs::write("error", supervisor().run(program).await.err().unwrap().message).unwrap();
    }
    let dir = tempdir().unwrap();
    let (mut broker, grandchild) = start_broker(dir.path()).await;
    assert!(is_running(grandchild));
    broker.kill().await.unwrap();
    ended(grandchild).await;
    assert_eq!(fs::read(dir.path().join("saved")).unwrap(), b"saved\n");
    eventually("the scratch folder is gone", || async { !dir.path().join("scratch").exists() }).await;
}

#[tokio::test]
async fn a_frozen_broker_has_its_program_stopped_and_learns_of_it() {
    let dir = tempdir().unwrap();
    let (mut broker, grandchild) = start_broker(dir.path()).await;
    let pid = Pid::from_raw(broker.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    ended(grandchild).await;
    kill_process(pid, Signal::CONT).unwrap();
    assert!(broker.wait().await.unwrap().success());
    assert_eq!(fs::read_to_string(dir.path().join("error")).unwrap(), "sh was stopped, because Sutler stalled for 3s");
}
