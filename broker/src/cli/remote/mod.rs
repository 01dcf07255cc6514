//! The subcommands that are clients of the REST API.

mod actions;
mod adopt;
mod audit;
mod backups;
mod bindings;
mod changes;
mod client;
mod deletion;
mod explain;
mod instances;
mod listings;
pub mod live_test;
mod login;
mod logs;
mod preview;
mod repair;
mod rollout;
mod rotate;
mod switch;
mod terminal;
mod transfer;
mod usage;

use std::process::ExitCode;

use anyhow::Result;

pub use self::{client::Connection, terminal::printable};
use super::parameters::GivenParameters;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Log in with the broker's identity provider, and print a token for SUTLER_TOKEN
    Login(Common),
    /// Print a link that logs one browser in to the portal as the operator
    LoginLink(Common),
    /// List the services, or one service's plans and parameters
    Marketplace(listings::Marketplace),
    /// Order an instance
    Create(instances::Create),
    /// Change an instance's plan, parameters, name or team
    Update(instances::Update),
    /// Apply a pending rollout to an instance now, ahead of its maintenance window
    Upgrade(instances::OneInstance),
    /// Delete an instance and its bindings
    Delete(deletion::Delete),
    /// Bring back a deleted instance whose data is still kept
    Undelete(deletion::Undelete),
    /// Stop a running order or action, or roll back a running update
    Abort(instances::OneInstance),
    /// Try a failed order again, under the catalog as it is now
    Retry(instances::OneInstance),
    /// Back up an instance now
    Backup(backups::Backup),
    /// List an instance's backups, also after it is gone
    Backups(explain::Options),
    /// Replace an instance's data with a backup
    Restore(backups::Restore),
    /// Test a backup by restoring it into a temporary instance
    Drill(backups::Drill),
    /// List an instance's actions, and their last runs
    Actions(explain::Options),
    /// Run one of an instance's actions
    Run(actions::Run),
    /// Give a generated password a new value, in one instance or a whole service
    Rotate(rotate::Options),
    /// Make a binding, and print its credentials
    Bind(bindings::Bind),
    /// Remove a binding, and what was made for it
    Unbind(bindings::Unbind),
    /// List an instance's bindings
    Bindings(bindings::Bindings),
    /// Print a binding's credentials
    Credentials(bindings::OneBinding),
    /// List instances
    List(listings::List),
    /// Show an instance's state, resources, root cause and timeline
    #[command(visible_aliases = ["status", "get", "show"])]
    Explain(explain::Options),
    /// Print the logs of an instance's own pods or process
    Logs(logs::Options),
    /// Show what a catalog would do to every instance
    Preview(preview::Options),
    /// Move a service's instances to the current revision, or an earlier one
    Rollout(rollout::Options),
    /// List rollouts
    Rollouts(listings::Rollouts),
    /// List a service's revisions
    Revisions(listings::Revisions),
    /// Stop reconciling instances until they are resumed
    Pause(switch::Options),
    /// Manage paused instances again
    Resume(switch::Options),
    /// Recreate lost resources without their data, or allow a change that is held back
    Repair(repair::Options),
    /// Take over existing releases, objects or databases as instances
    Adopt(adopt::Options),
    /// Remove Crossplane's objects of adopted instances, without deleting anything that runs
    RetireCrossplane(adopt::retire::Options),
    /// Read the audit trail
    Audit(audit::Options),
    /// Show hours and cost for each team, service and plan
    Usage(usage::Options),
    /// Show how much of each quota is used
    Quotas(Common),
    /// Write a copy of the state to a file, under a passphrase
    Export(transfer::Export),
    /// Load an export into this broker
    Import(transfer::Import),
    /// Take over from a lost broker, from its backups
    Recover(backups::Recover),
    /// Encrypt the stored secrets under a new key
    RotateKey(Common),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        let done = match self {
            Self::Update(options) => return instances::update(options).await,
            Self::Adopt(options) => return adopt::run(options).await,
            Self::RetireCrossplane(options) => return adopt::retire::run(options).await,
            Self::Preview(options) => return preview::run(options).await,
            Self::Login(options) => login::login(options).await,
            Self::LoginLink(options) => login::link(options).await,
            Self::Marketplace(options) => listings::marketplace(options).await,
            Self::Create(options) => instances::create(options).await,
            Self::Delete(options) => deletion::delete(options).await,
            Self::Undelete(options) => deletion::undelete(options).await,
            Self::Abort(options) => instances::abort(options).await,
            Self::Retry(options) => instances::retry(options).await,
            Self::Backup(options) => backups::backup(options).await,
            Self::Backups(options) => backups::list(options).await,
            Self::Restore(options) => backups::restore(options).await,
            Self::Drill(options) => backups::drill(options).await,
            Self::Recover(options) => backups::recover(options).await,
            Self::Actions(options) => actions::list(options).await,
            Self::Run(options) => actions::run(options).await,
            Self::Rotate(options) => rotate::run(options).await,
            Self::Bind(options) => bindings::bind(options).await,
            Self::Unbind(options) => bindings::unbind(options).await,
            Self::Bindings(options) => bindings::list(options).await,
            Self::Credentials(options) => bindings::credentials(options).await,
            Self::List(options) => listings::list(options).await,
            Self::Explain(options) => explain::run(options).await,
            Self::Rollout(options) => rollout::run(options).await,
            Self::Rollouts(options) => listings::rollouts(options).await,
            Self::Revisions(options) => listings::revisions(options).await,
            Self::Pause(options) => switch::pause(options).await,
            Self::Resume(options) => switch::resume(options).await,
            Self::Repair(options) => repair::run(options).await,
            Self::Audit(options) => audit::run(options).await,
            Self::Usage(options) => usage::run(options).await,
            Self::Logs(options) => logs::run(options).await,
            Self::Upgrade(options) => instances::upgrade(options).await,
            Self::Quotas(options) => listings::quotas(options).await,
            Self::Export(options) => transfer::export(options).await,
            Self::Import(options) => transfer::import(options).await,
            Self::RotateKey(options) => transfer::rotate_key(options).await,
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// Whose instances a report is about.
#[derive(clap::Args)]
pub struct Whose {
    /// Only this platform's instances
    #[arg(long, env = "SUTLER_PLATFORM")]
    platform: Option<String>,
    /// Only this team's, or this organization's
    #[arg(long, visible_alias = "organization")]
    team: Option<String>,
    /// Only those of this service
    #[arg(long)]
    service: Option<String>,
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: super::output::Output,
    #[command(flatten)]
    connection: client::Connection,
}

/// Gives each flag that has no variable yet the variable `SUTLER_COMMAND_FLAG`. Naming the command keeps one that
/// was set for `delete` or `create` from acting on another.
pub fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        command.mut_args(|flag| match flag.get_long().filter(|_| flag.get_env().is_none()) {
            Some(long) => {
                let variable: &str = format!("SUTLER_{name}_{long}").to_uppercase().replace('-', "_").leak();
                flag.env(variable).hide_env(true)
            }
            None => flag,
        })
    })
}
