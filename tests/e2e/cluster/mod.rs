//! The tests that need the disposable cluster.

mod bucket_app;
mod drift;
mod failures;
mod main_job;
mod crash;
pub mod crash_kit;
mod crash_leader;
mod crash_outages;
mod image;
mod fleet;
mod mariadb;
mod mariadb_kit;
mod other_clusters;
mod redis_failover;
mod redis_kit;
mod redis_service;
mod secrets;
mod tenant_text;
mod workbench;
