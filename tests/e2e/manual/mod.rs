//! The examples of README.md and docs/, read from the pages themselves. docs/testing.md says how each is run.

mod authoring;
mod backups;
mod catalogs;
mod cf;
mod checkout;
mod cluster;
mod commands;
mod pages;
pub mod shell;
