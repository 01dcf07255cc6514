//! The tests that need the disposable cluster.

mod bucket_app;
mod drift;
mod failures;
mod main_job;
mod mariadb;
mod mariadb_kit;
mod other_clusters;
mod redis_failover;
mod redis_kit;
mod redis_service;
mod secrets;
mod tenant_text;
mod workbench;
