//! End-to-end tests of the built program. Run `cargo build` first.

mod api;
mod authoring;
mod backup_scripts;
mod cluster;
mod convert;
mod database_adoption;
mod deploy;
// Tests start by name. This one takes minutes, so it comes soon after the cluster's, which would starve it.
mod hosted_bucket;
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
