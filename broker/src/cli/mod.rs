//! The command line. Each subcommand has a file, with its `Options` and a `run`.

mod check;
mod completions;
mod convert;
mod crds;
mod help;
mod init;
mod inspecting;
mod output;
mod package;
mod parameters;
mod remote;
mod render;
mod schema;
mod serve;
mod test;

use std::{io::ErrorKind, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// An Open Service Broker with its own composition engine
#[derive(Parser)]
#[command(name = "sutler", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(Box<serve::Options>),
    /// Write a first catalog, also from a Helm chart or an OpenTofu module
    Init(init::Options),
    /// Report every fault of a catalog, also inside its charts and modules
    Check(check::Options),
    /// Show what an order would make, without a broker
    Render(render::Options),
    /// Run a catalog's test cases
    Test(Box<test::Options>),
    /// Turn Crossplane's XRDs and Compositions into a catalog
    Convert(convert::Options),
    /// Publish or fetch a catalog as an OCI artifact
    Package(package::Options),
    /// Print the custom resource definitions of the Kubernetes store, and of a catalog's claims
    Crds(crds::Options),
    #[command(flatten)]
    Remote(Box<remote::Command>),
    /// Print the JSON Schema of catalog files, for editors
    Schema,
    /// Print a shell's completion script
    Completions(completions::Options),
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(options) => serve::run(*options).await,
            Self::Init(options) => init::run(options),
            Self::Test(options) => test::run(*options).await,
            Self::Check(options) => check::run(&options),
            Self::Render(options) => render::run(&options),
            Self::Convert(options) => convert::run(&options),
            Self::Package(options) => package::run(options).await,
            Self::Crds(options) => crds::run(&options),
            Self::Remote(command) => command.run().await,
            Self::Schema => schema::run(),
            Self::Completions(options) => completions::run(&options),
        }
    }
}

pub fn run() -> Result<ExitCode> {
    let cli = match help::grouped(remote::with_variables(Cli::command()))
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        // Not clap's own exit status of 2, which `preview` gives for "there are changes".
        Err(error) => {
            let _ = error.print();
            return Ok(if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(cli.command.run());
    runtime.shutdown_background();
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref::<output::Closed>().is_some_and(|it| it.0.kind() == ErrorKind::BrokenPipe) => {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome,
    }
}

#[test]
fn the_command_line_is_consistent() {
    remote::with_variables(Cli::command()).debug_assert();
    let command = Cli::command();
    let mut names: Vec<_> = command.get_subcommands().map(clap::Command::get_name).collect();
    let mut grouped: Vec<_> = help::GROUPS.iter().flat_map(|(_, names)| names.split(' ')).collect();
    names.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(grouped, names);
}
