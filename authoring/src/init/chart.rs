//! A catalog for a Helm chart.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use heck::{ToKebabCase, ToSnakeCase};
use serde_json::{Value, json};
use sutler_catalog::{Example, Folder};
use sutler_compositions::{provider::Request, walk::default_name};
use sutler_helm_provider::{
    offline::{Description, Manifests},
    short_name,
};

use super::{
    HOME, copy_into,
    draft::{Draft, step},
    home, objects,
    values::{self, Setting, is_database_name, is_login_secret, is_user_name},
};
use crate::{Inspector, host::LocalHost};

const FOLDER: &str = "./chart";
const SERVER: &str = "server";
/// Of `file://` dependencies.
const DEEPEST: usize = 8;

pub struct ChartSource {
    /// A folder, `oci://…`, or a name in `repo`.
    pub chart: String,
    pub repo: Option<String>,
    pub version: Option<String>,
    pub plain_http: bool,
    /// A file of values that every instance gets.
    pub values: Option<PathBuf>,
}

pub fn draft(inspector: &Inspector, source: &ChartSource) -> Result<Draft> {
    let ChartSource { chart, repo, version, plain_http, values } = source;
    let given = values.as_deref().map_or(Ok(json!({})), read_map)?;
    let is_local = repo.is_none() && !chart.contains("://");
    let (mut folder, mut files) = (Folder::default(), Folder::default());
    if is_local {
        ensure!(
            Path::new(chart).join("Chart.yaml").is_file(),
            "{chart} is not a folder with a Chart.yaml; for a chart in a repository, give its name and --repo"
        );
        copy_chart(&mut folder, Path::new(chart), "", 0)?;
        copy_chart(&mut files, Path::new(chart), "chart/", 0)?;
    }
    let digest = folder.digest();
    let host = LocalHost { scratch: &inspector.scratch, folders: HashMap::from([(FOLDER, (&*digest, &folder))]) };
    let (slug, chart) = (Example::First.slug(), if is_local { FOLDER } else { chart });
    let request = |values: Value| Request {
        name: default_name(slug, SERVER),
        spec: json!({"chart": chart, "repo": repo, "version": version, "plainHttp": plain_http, "namespace": slug, "values": values}),
        ..Request::default()
    };
    let described = inspector.runtime.block_on(inspector.helm.describe(&request(json!({})), &host));
    let Description { metadata, mut values, schema } = described.map_err(|error| anyhow!(error.message))?;
    json_patch::merge(&mut values, &given);

    let name = metadata["name"].as_str().unwrap_or_default();
    let description = metadata["description"].as_str().map(str::trim).filter(|text| !text.is_empty());
    let mut draft = Draft::new(name.into(), description.unwrap_or(name));
    draft.files = files;
    let settings = values::settings(&values);
    let mut passwords: Vec<_> = settings.iter().filter(|it| values::is_password(it)).collect();
    let render_with = |passwords: &[&Setting], other: Option<(&[&str], Value)>| {
        let markers = passwords.iter().map(|it| (&it.path[..], marker(it).into()));
        let values = values::with(given.clone(), markers.chain(other));
        inspector.runtime.block_on(inspector.helm.render(&request(values), &host))
    };
    let render = |passwords: &[&Setting]| render_with(passwords, None);
    // Without a trial, only the sure ones stay.
    if render(&passwords).is_err() {
        passwords.retain(|it| !values::may_be_a_name(it));
    }
    // Only a password that reaches a Secret, or is the chart's well-known default, is worth making.
    if let Ok(trial) = render(&passwords) {
        let (keys, all) = (objects::secret_keys(&trial.objects), json!(trial.objects).to_string());
        let has_default = |it: &Setting| it.value.as_str().is_some_and(|text| !text.is_empty());
        let is_used = |it: &Setting| keys.iter().any(|key| key.value.contains(&marker(it)));
        passwords
            .retain(|it| is_used(it) || (has_default(it) && !values::may_be_a_name(it) && all.contains(&marker(it))));
    }

    let composition = &mut draft.composition;
    composition.set(&["resources", "home"], home());
    for password in &passwords {
        composition.set(&["resources", &resource_of(password), "password", "length"], json!(32));
    }
    let helm =
        |path: &[&str]| ["resources", SERVER, "helm"].iter().chain(path).map(|it| (*it).to_owned()).collect::<Vec<_>>();
    composition.set(&helm(&["chart"]), chart);
    repo.iter().for_each(|repo| composition.set(&helm(&["repo"]), repo.as_str()));
    if !is_local {
        let version = metadata["version"].as_str().map_or_else(|| metadata["version"].to_string(), Into::into);
        composition.set(&helm(&["version"]), version);
    }
    if *plain_http {
        composition.set(&helm(&["plainHttp"]), json!(true));
    }
    composition.set(&helm(&["namespace"]), HOME);
    composition.set(&helm(&["values"]), literal(&given));
    let value = |setting: &Setting| helm(&[&["values"], &setting.path[..]].concat());
    for password in &passwords {
        composition.set(&value(password), format!("{{{{resources.{}.value}}}}", resource_of(password)));
    }
    let rendered = render(&passwords);
    for (setting, schema) in values::parameters(&settings, &schema) {
        // Such as the number of replicas, in a chart that runs one server by default.
        let changes_nothing = |usual: &Manifests| {
            let other = render_with(&passwords, Some((&setting.path, values::another(&schema))));
            other.is_ok_and(|other| (&other.objects, &other.hooks) == (&usual.objects, &usual.hooks))
        };
        if rendered.as_ref().is_ok_and(changes_nothing) {
            continue;
        }
        composition.set(&value(setting), format!("{{{{params.{}}}}}", step(&setting.name())));
        draft.parameters.set(&[setting.name()], schema);
    }
    composition
        .review(&helm(&["values"]), "set resources, and stop the pods of a deleted instance by `instance.deleted`");
    if rendered.as_ref().is_ok_and(|it| !objects::has_disk(&it.objects)) {
        composition.review(&helm(&["values"]), "the chart claims no disk, so any data is lost with its pod");
    }
    match rendered {
        Ok(manifests) => add_binding(&mut draft, &manifests, &settings, &passwords),
        Err(error) => {
            let advice =
                format!("the chart does not render yet; `init --values FILE` can give it more. {}", error.message);
            draft.composition.review(&helm(&["values"]), &advice);
            draft.composition.set(&["binding", "credentials", "namespace"], HOME);
            draft
                .composition
                .review(&["binding", "credentials"], "add its address and login; `sutler render` shows them");
            draft.case.set(&["expect", "credentials", "namespace"], slug);
        }
    }
    draft.case.set(&["live"], json!({}));
    draft.case.review(&["live"], "add `run`: a command that logs in with $CREDENTIAL_HOST and the like");
    Ok(draft)
}

/// A `file://` dependency lies outside the folder, so it is copied into `charts/`.
fn copy_chart(files: &mut Folder, from: &Path, prefix: &str, depth: usize) -> Result<()> {
    copy_into(files, from, prefix)?;
    let metadata = read_map(&from.join("Chart.yaml"))?;
    for dependency in metadata["dependencies"].as_array().into_iter().flatten() {
        let [name, repository] = ["name", "repository"].map(|key| dependency[key].as_str().unwrap_or_default());
        let inside = format!("{prefix}charts/{name}");
        let is_held =
            files.files().any(|(path, _)| path.strip_prefix(&inside).is_some_and(|it| it.starts_with(['/', '-'])));
        if let Some(relative) = repository.strip_prefix("file://").filter(|_| !is_held) {
            ensure!(depth < DEEPEST, "the chart's dependencies are nested more than {DEEPEST} deep");
            copy_chart(files, &from.join(relative), &format!("{inside}/"), depth + 1)?;
        }
    }
    Ok(())
}

fn read_map(path: &Path) -> Result<Value> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let documents = sutler_helm_provider::parse_yaml(text.trim_start_matches('\u{feff}'));
    let mut documents = documents.map_err(|error| anyhow!("{}: {}", path.display(), error.message))?;
    let map = documents.pop().unwrap_or(json!({}));
    ensure!(map.is_object() && documents.is_empty(), "{} must hold one map", path.display());
    Ok(map)
}

/// So that a chart's own templates are no expressions.
fn literal(value: &Value) -> Value {
    let text = |text: &str| text.replace("{{", "\\{{");
    match value {
        Value::String(own) => text(own).into(),
        Value::Array(items) => items.iter().map(literal).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (text(key), literal(item))).collect(),
        other => other.clone(),
    }
}

fn resource_of(password: &Setting) -> String {
    password.name().to_kebab_case()
}

/// A value by which a password is found again in the manifests.
fn marker(password: &Setting) -> String {
    sutler_compositions::digest::of_bytes(password.path.join(".").as_bytes())[..32].to_owned()
}

fn add_binding(draft: &mut Draft, manifests: &Manifests, settings: &[Setting], passwords: &[&Setting]) {
    let Manifests { release, objects, .. } = manifests;
    let (composition, slug) = (&mut draft.composition, Example::First.slug());
    let credential = |key: &str| ["binding", "credentials", key].map(String::from);
    match objects::address(objects) {
        Some((service, port, rivals)) => {
            let name = service.replace(release, "{{resources.server.name}}");
            composition.set(&credential("host"), format!("{name}.{{{{resources.server.namespace}}}}.svc"));
            composition.set(&credential("port"), json!(port));
            if rivals != 1 {
                composition.review(&credential("host"), "is this the Service and the port that clients use?");
            }
            let expected = json!({"spec": {"ports": [{"port": port}]}});
            let short = short_name(release, &service);
            draft.case.set(&["expect", "resources", SERVER, "objects", "Service", short], expected);
            draft.case.set(&["expect", "credentials", "host"], format!("{service}.{slug}.svc"));
        }
        None => {
            composition.set(&credential("namespace"), HOME);
            composition
                .review(&credential("namespace"), "the chart makes no Service; add the address that clients use");
            draft.case.set(&["expect", "credentials", "namespace"], slug);
        }
    }
    let logins = objects::logins(objects);
    let usual = |key: &str| match key.to_snake_case() {
        name if name.ends_with("password") => "password".to_owned(),
        _ if is_user_name(key) => "username".into(),
        name => name,
    };
    for login in &logins {
        let is_alone = logins.iter().filter(|other| usual(&other.key) == usual(&login.key)).count() == 1;
        let name = if is_alone { usual(&login.key) } else { login.key.to_snake_case() };
        let (secret, key) = (step(short_name(release, &login.secret)), step(&login.key));
        composition.set(&credential(&name), format!("{{{{resources.server.secrets.{secret}.{key}}}}}"));
    }
    let is_beside_password = |it: &&Setting| {
        passwords.iter().any(|other| other.path.split_last().map(|it| it.1) == it.path.split_last().map(|it| it.1))
    };
    let given = |is_named: fn(&str) -> bool| {
        let named =
            settings.iter().filter(is_beside_password).filter(|it| it.path.last().is_some_and(|key| is_named(key)));
        named.filter_map(|it| it.value.as_str()).find(|text| !text.is_empty())
    };
    let root = matches!(&logins[..], [only] if only.key.to_snake_case().ends_with("root_password")).then_some("root");
    for (name, is_named, usual) in
        [("username", is_user_name as fn(&str) -> bool, root), ("database", is_database_name, None)]
    {
        if let Some(text) = given(is_named).or(usual).filter(|_| !logins.iter().any(|login| is_named(&login.key))) {
            composition.set(&credential(name), literal(&text.into()));
        }
    }
    let advice = match logins.iter().any(|login| is_login_secret(&login.key)) {
        true => {
            "every binding gets this login, which may be the administrator's, and unbinding cannot revoke it; `binding.resources` can make one for each"
        }
        false => {
            "the chart makes no password, so whoever reaches it can use it; `init --values FILE` can switch its authentication on"
        }
    };
    composition.review(&["binding", "credentials"], advice);
}
