//! A database with a password that rotates and data that is upgraded, its children, and applications that use it.

use std::sync::Arc;

use serde_json::{Value, json};
use sutler_catalog::{Catalog, Plan, Quota, Receiver, SecretSource, Service};

use crate::{
    design::{self, Care, JOB_TIMEOUT},
    receivers::{DEAD, LIVE},
};

pub const QUOTA: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// Of the database. Every second one has another data version.
    pub version: u8,
    /// That version's server never turns ready.
    pub hangs: bool,
    /// The servers' settings hold their owner and name.
    pub reads_holder: bool,
    pub rotates_itself: bool,
    pub keeps_deleted: bool,
    pub is_local: bool,
    /// Of the small database.
    pub spares: usize,
}

impl Shape {
    fn thing(&self, kind: &str, mut settings: Value) -> Value {
        if self.reads_holder && kind == "app" {
            settings["holder"] = "{{instance.owner.organization}}/{{instance.name}}".into();
        }
        let name = if kind == "user" { "{{binding.slug}}".to_owned() } else { format!("{{{{instance.slug}}}}-{kind}") };
        json!({"kind": kind, "spec": {"name": name, "host": "host", "login": "{{secrets.admin.password}}", "settings": settings}})
    }

    /// It is made with the admin password of the database whose outputs are at `outputs`.
    fn inside(&self, kind: &str, outputs: &str) -> Value {
        let mut thing = self.thing(kind, json!({"mode": "ok"}));
        thing["spec"]["server"] = format!("{{{{{outputs}.slug}}}}").into();
        thing["spec"]["admin"] = format!("{{{{{outputs}.admin}}}}").into();
        thing
    }

    fn job(&self, mut job: Value) -> Value {
        (job["env"]["INSTANCE"], job["env"]["SERVER"]) = (json!("{{instance.slug}}"), json!("{{instance.slug}}"));
        if !self.is_local {
            job["image"] = "tools".into();
        }
        job
    }

    fn composition(&self, service: &str) -> Value {
        let answer = json!({"credentials": {"user": "{{binding.slug}}"}});
        let action =
            |job| json!({"repeatable": true, "timeoutSeconds": JOB_TIMEOUT.as_secs(), "steps": [self.job(job)]});
        match service {
            "db" => json!({
                "resources": {
                    "admin": {"kind": "password", "spec": {"onRotate": "set-password", "rotateEvery": self.rotates_itself.then_some("200s")}},
                    "disk": self.thing("disk", json!({})),
                    "app": self.thing("app", json!({
                        "admin": "{{resources.admin.value}}",
                        "next": "{{resources.admin.next}}",
                        "version": "{{env.version}}",
                        "data": "{{env.data}}",
                        "mode": if self.hangs { "hang" } else { "{{params.mode}}" },
                    })),
                },
                "outputs": {"slug": "{{instance.slug}}", "admin": "{{resources.admin.value}}"},
                "binding": {"resources": {"user": self.inside("user", "outputs")}, "answer": answer},
                "backup": self.job(json!({"dump": ["dump"], "load": ["load"]})),
                "upgrade": {"dataVersion": "{{env.data}}", "after": "migrate"},
                "actions": {
                    "set-password": action(json!({
                        "command": ["set-password"],
                        "env": {"VALUE": "{{resources.admin.value}}", "NEXT": "{{resources.admin.next}}"},
                    })),
                    "migrate": action(json!({"command": ["migrate"], "env": {"VERSION": "{{env.data}}"}})),
                },
            }),
            "child" => {
                json!({"resources": {"disk": self.inside("disk", "parent.outputs"), "app": self.thing("app", json!({}))}, "binding": {"answer": answer}})
            }
            _ => {
                let using = |name| json!(sutler_compositions::model::Resource::using(name));
                let login = |name| format!("{{{{default uses.{name}.credentials.user \"\"}}}}");
                json!({
                    "uses": {"db": using("db"), "peer": using("peer"), "child": using("child")},
                    "resources": {"app": self.thing("app", json!({"db": login("db"), "peer": login("peer"), "mode": "{{params.mode}}"}))},
                    "binding": {"resources": {"user": self.thing("user", json!({}))}, "answer": answer},
                })
            }
        }
    }

    fn service(&self, name: &str) -> Service {
        let plan = |(place, plan): (usize, &str)| {
            let version = if name == "db" { self.version } else { 0 };
            let env = json!({"version": version, "data": (version / 2).to_string()});
            let optional = |service| json!({"service": service, "optional": true});
            let revision = json!({
                "serviceId": name, "service": name, "planId": plan, "plan": plan, "version": version.to_string(),
                "blueprint": {"root": name, "compositions": {name: self.composition(name)}, "env": env},
                "parameters": {"type": "object", "properties": {"mode": {"default": "ok"}, "parent_reference": {}, "db": {}, "peer": {}, "child": {}}},
                "parent": (name == "child").then_some("db"),
                "uses": if name == "app" { json!({"db": optional("db"), "peer": optional("app"), "child": optional("child")}) } else { json!({}) },
            });
            let costs = [
                json!([{"amount": {"usd": 0.5}, "unit": "HOURLY"}]),
                json!([{"amount": {"usd": 1460, "eur": 730}, "unit": "MONTHLY"}]),
            ];
            let metadata = [("costs".to_owned(), costs[place].clone())].into_iter().collect();
            let spares = if (name, place) == ("db", 0) { self.spares } else { 0 };
            Plan { spares, metadata, ..design::plan(revision) }
        };
        design::service(name, self.keeps_deleted, plan)
    }

    pub fn catalog(&self) -> Catalog {
        let care = Care {
            is_local: false,
            backup_every: 300 * 24 * 3600,
            drill_every: None,
            compact_every: None,
            keep_last: 9,
        };
        let services = ["db", "child", "app"].map(|name| self.service(name)).into();
        let mut catalog = Arc::unwrap_or_clone(design::catalog(services, Some(care)));
        let environment = &mut catalog.environment;
        environment.quotas = vec![Quota { limit: QUOTA as u32, ..Quota::default() }];
        environment.secrets.insert("hooks".into(), SecretSource::Secret { namespace: None, name: "hooks".into() });
        environment.notifications =
            [DEAD, LIVE].map(|url| Receiver { url: url.into(), secret: "hooks".into(), events: None }).into();
        catalog
    }
}
