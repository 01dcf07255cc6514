//! End-to-end tests of the built program. Run `cargo build` first.

mod api;
mod authoring;
// Tests start by name, and this one takes minutes, so it has to come early.
mod aws_bucket;
mod backup_scripts;
mod cluster;
mod convert;
mod database_adoption;
mod deploy;
mod local;
mod manual;
mod mariadb_election;
mod offline;
mod osb;
mod packages;
mod pod_labels;
mod portal;
mod postgres;
mod released;
mod safety;
mod teams;
mod tofu;
mod tofu_providers;
