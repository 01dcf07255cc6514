//! The faults of a catalog that show only once its charts are rendered and its modules read.

use std::collections::BTreeMap;

use serde_json::Value;
use sutler_catalog::{Catalog, Example, Fault, Order, Plan, RenderError, Service, Source};
use sutler_compositions::model::USES;
use sutler_kube_provider::Ref;

use crate::{
    Inspector, in_parallel,
    inspect::{Depth, Inspected, Inspection},
    sample,
};

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
}

/// About one plan.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Fault { composition: String, path: Vec<String>, message: String, hint: &'static str },
    Unchecked(String),
}

impl Inspector {
    /// Tries each plan with its default parameters. Plans that have the same finding share it.
    pub fn check(&self, source: &Source, catalog: &Catalog) -> Findings {
        let plans: Vec<_> =
            catalog.services.iter().flat_map(|it| it.plans.iter().map(move |plan| (it, plan))).collect();
        let mut found = BTreeMap::<_, Vec<&str>>::new();
        let check = |&(service, plan): &(&Service, &Plan)| self.check_plan(catalog, service, plan);
        for ((service, plan), findings) in plans.iter().zip(in_parallel(&plans, &check)) {
            for finding in findings {
                found.entry((&service.name, finding)).or_default().push(&plan.name);
            }
        }
        let mut findings = Findings::default();
        for ((service, finding), mut plans) in found {
            plans.dedup();
            let whose = format!("{service}, plan{} {}", if plans.len() == 1 { "" } else { "s" }, plans.join(", "));
            match finding {
                Finding::Unchecked(why) => findings.unchecked.push(format!("{whose}: {why}")),
                Finding::Fault { composition, path, message, hint } => {
                    let path: Vec<_> = path.iter().map(String::as_str).collect();
                    findings.faults.push(source.fault_in(&composition, &path, &format!("{whose}: {message}"), hint));
                }
            }
        }
        findings
    }

    fn check_plan(&self, catalog: &Catalog, service: &Service, plan: &Plan) -> Vec<Finding> {
        let [params, other_params] =
            ["example", "another"].map(|word| sample::required(&plan.revision.parameters, word));
        let [params, other_params] = [params, other_params].map(|mut params| {
            params.retain(|name, _| name != sutler_catalog::PARENT_REFERENCE && !plan.revision.uses.contains_key(name));
            params
        });
        let order = Order { service: &service.id, plan: &plan.id, params: &params, example: Example::First };
        // A plan may well refuse the defaults, or this site's Environment.
        if let Err(error) = sutler_catalog::render(catalog, &self.kinds, order.service, order.plan, &params) {
            let why = error.to_string().replace("\n  ", " ");
            return vec![Finding::Unchecked(format!("with its default parameters, {why}"))];
        }
        let fault = |path, message, hint| Finding::Fault {
            composition: plan.revision.blueprint.root.clone(),
            path,
            message,
            hint,
        };
        let first = self.inspect(catalog, order, Depth::ChartsAndModules);
        let mut findings = Vec::new();
        for (it, error) in first.resources.iter().flat_map(|it| it.errors.iter().map(move |error| (it, error))) {
            let message = format!("{}: {}", it.address(), error.message);
            findings.push(if error.permanent { fault(path_of(it), message, "") } else { Finding::Unchecked(message) });
        }
        match &first.rendered {
            Err(RenderError::Evaluation(problems)) => {
                findings.extend(problems.iter().map(|it| fault(path_at(plan, &it.at), it.to_string(), "")));
            }
            Err(other) => findings.push(fault(vec!["binding".into()], other.to_string(), "")),
            Ok(_) => {}
        }
        let is_single = catalog.environment.quotas.iter().any(|quota| {
            let fits = |filter: &Option<String>, name: &String| filter.as_ref().is_none_or(|it| it == name);
            quota.limit <= 1 && quota.service.as_ref() == Some(&service.name) && fits(&quota.plan, &plan.name)
        });
        let seconds = [
            (
                Order { params: &other_params, example: Example::SecondOrder, ..order },
                "order",
                "put `instance.slug`, or the release's name, in its name",
            ),
            (Order { example: Example::SecondBinding, ..order }, "binding", "put `binding.slug` in its name"),
        ];
        for (second, what, hint) in seconds.into_iter().skip(is_single.into()) {
            let other = self.inspect(catalog, second, Depth::Charts);
            for it in first.resources.iter().filter(|it| it.in_binding == (second.example == Example::SecondBinding)) {
                let shared = shared_names(it, &other).join(", ");
                let message = format!("{}: a second {what} would collide on {shared}", it.address());
                findings.extend((!shared.is_empty()).then(|| fault(path_of(it), message, hint)));
            }
        }
        findings
    }
}

/// The things that both this resource and its like in the other order would own.
fn shared_names(it: &Inspected, other: &Inspection) -> Vec<String> {
    let is_alike = |other: &&Inspected| {
        (other.in_binding, &other.desired.address, &other.desired.cluster)
            == (it.in_binding, &it.desired.address, &it.desired.cluster)
    };
    let is_owned = !it.desired.policy.observe && it.desired.kind != USES && !it.desired.cluster_is_later;
    let Some(other) = other.resources.iter().find(is_alike).filter(|_| is_owned) else { return Vec::new() };
    let Some(identity) = it.identity.as_ref().filter(|identity| !identity.is_null()) else { return Vec::new() };
    // Releases share a definition.
    let is_sure = |at: &Ref| {
        let is_shared = it.desired.kind == "helm" && at.is("CustomResourceDefinition");
        !is_shared && !at.name.is_empty() && !it.unnamed.contains(at)
    };
    let refs = |it: &Inspected| it.objects.iter().chain(&it.hooks).map(Ref::of).filter(is_sure).collect::<Vec<_>>();
    let theirs = refs(other);
    let objects: Vec<_> = refs(it).iter().filter(|at| theirs.contains(at)).map(Ref::to_string).collect();
    match objects.is_empty() && it.identity == other.identity {
        true => vec![
            identity.get("name").unwrap_or(identity).as_str().map_or_else(|| Value::to_string(identity), Into::into),
        ],
        false => objects,
    }
}

fn path_of(it: &Inspected) -> Vec<String> {
    let section: &[&str] = if it.in_binding { &["binding", "resources"] } else { &["resources"] };
    section.iter().chain([&outermost(&it.desired.address)]).map(|key| (*key).into()).collect()
}

fn outermost(address: &str) -> &str {
    address.split(['[', '/']).next().unwrap_or_default()
}

/// Where a problem of a walk is written in the plan's own Composition.
fn path_at(plan: &Plan, at: &str) -> Vec<String> {
    let name = outermost(at);
    let path = match plan.revision.binding() {
        _ if name.contains('.') => name.splitn(2, '.').collect(),
        Some(binding) if binding.answer.contains_key(name) => vec!["binding", name],
        Some(binding) if binding.resources.contains_key(name) => vec!["binding", "resources", name],
        _ => vec!["resources", name],
    };
    path.into_iter().map(String::from).collect()
}
