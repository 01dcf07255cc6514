//! provider-helm's Release becomes `helm`.

use serde_json::Value;

use super::{
    super::{
        input::Item,
        path::Step,
        tree::{
            Merge,
            Tree::{self, Missing},
            call, map,
        },
    },
    Builder, Resource,
};

const USED: [&str; 17] = [
    "rollbackLimit",
    "forProvider.chart.name",
    "forProvider.chart.repository",
    "forProvider.chart.version",
    "forProvider.chart.url",
    "forProvider.chart.pullSecretRef",
    "forProvider.namespace",
    "forProvider.skipCreateNamespace",
    "forProvider.plainHTTP",
    "forProvider.wait",
    "forProvider.values",
    "forProvider.valuesFrom",
    "forProvider.set",
    "forProvider.patchesFrom",
    "forProvider.maxHistory",
    "forProvider.takeOwnership",
    "forProvider.ssaForceConflicts",
];

/// Why `helm` cannot do what this Release does.
pub(super) fn obstacle(release: &Tree) -> Option<&'static str> {
    let settings = release.at("spec.forProvider");
    let policies = release.at("spec.managementPolicies").constant().map(|policies| policies.to_string());
    if !settings.at("patchesFrom").items().is_empty() {
        Some("`helm` has no `patchesFrom`")
    } else if settings.at("chart.url").text().is_some_and(|url| url.starts_with("http")) {
        Some("`helm` takes a chart from a repository, a registry or a folder, not from a URL")
    } else if policies.is_some_and(|policies| !policies.contains('*') && !policies.contains("Create")) {
        Some("`helm` cannot only observe")
    } else {
        None
    }
}

impl<'a> Builder<'a> {
    pub(super) fn release(&mut self, index: usize) -> Resource<'a> {
        let origin = self.base(index).at("spec.forProvider");
        let mut field = |name: &str| {
            Some(self.field(index, &format!("spec.forProvider.{name}"))).filter(|it| it.text() != Some("")).into()
        };
        let [url, name, repo, version, login, namespace, skip, plain_http]: [Tree; 8] = [
            "chart.url",
            "chart.name",
            "chart.repository",
            "chart.version",
            "chart.pullSecretRef",
            "namespace",
            "skipCreateNamespace",
            "plainHTTP",
        ]
        .map(&mut field);
        let mut credential = |key| match login.at("name").text() == Some("") || login.at("name") == Missing {
            true => Missing,
            false => self.secret_value(&login, key, origin).map(Tree::awaited).unwrap_or_else(|why| {
                self.note(origin, format!("`pullSecretRef` is left out: {why}"));
                Missing
            }),
        };
        let login = map([("username", credential("username")), ("password", credential("password"))]);
        let namespace = if namespace.may_be_missing() { namespace.or(self.own_namespace()) } else { namespace };
        let spec = map([
            ("chart", url.clone().or(name).required("a chart is needed")),
            ("repo", if url.may_be_missing() { repo } else { Missing }),
            ("version", version),
            ("login", login),
            ("plainHttp", plain_http),
            ("name", self.external_name(index)),
            ("namespace", namespace),
            ("createNamespace", call("not", [skip.or(false.into())])),
            ("values", self.values(index, origin)),
        ]);
        self.note_leftovers(index, &USED, "helm");
        Resource { cluster: self.cluster(index), ..self.resource(index, "helm", spec) }
    }

    /// `valuesFrom`, `values` and `set`; the last wins.
    fn values(&mut self, index: usize, origin: Item<'a>) -> Tree {
        let mut values = Missing;
        let [files, mut own, set] =
            ["valuesFrom", "values", "set"].map(|name| self.field(index, &format!("spec.forProvider.{name}")));
        for (name, _) in [("valuesFrom", &files), ("set", &set)].into_iter().filter(|(_, list)| list.is_computed()) {
            self.note(
                origin.key(name),
                format!("`{name}` is left out, as the list itself is computed; patch `values` instead"),
            );
        }
        for (number, source) in files.items().iter().enumerate() {
            let origin = origin.key("valuesFrom").key(&number.to_string());
            match self.referenced_value(source, "values.yaml", origin) {
                Ok(text) => values = values.merged(call("fromYaml", [text]), Merge::default()),
                Err(why) => self.note(origin, format!("these values are left out: {why}")),
            }
        }
        // `set` reads best inside `values`, but an index may mean a list from `valuesFrom`.
        if set.items().iter().any(|entry| entry.at("name").text().is_some_and(|name| name.contains('['))) {
            own = std::mem::take(&mut values).merged(own, Merge::default());
        }
        for (number, entry) in set.items().iter().enumerate().filter(|(_, entry)| **entry != Missing) {
            let origin = origin.key("set").key(&number.to_string());
            if let Err(why) = self.set_value(entry, &mut own, origin) {
                self.note(origin, format!("this value is left out: {why}"));
            }
        }
        values.merged(own, Merge::default())
    }

    fn set_value(&mut self, entry: &Tree, values: &mut Tree, origin: Item<'a>) -> Result<(), String> {
        let name = entry.at("name");
        let name = name.text().ok_or("its name is computed")?;
        let value = match (entry.at("value"), entry.at("valueFrom")) {
            (Tree::Scalar(value), Missing) => {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                return assignments(&format!("{name}={text}"))?
                    .iter()
                    .try_for_each(|(path, value)| values.put(path, value, None));
            }
            (Tree::Call("string", mut value), Missing) => call("scalar", value.pop()),
            (value, Missing) => call("scalar", [value]),
            (_, source) => self.referenced_value(&source, "value", origin)?,
        };
        values.put(&set_path(name)?, &value, None)
    }
}

/// Splits at a sign that is neither escaped nor inside a `{list}`. The escapes stay.
fn split(text: &str, sign: char) -> Vec<&str> {
    let (mut parts, mut start, mut escaped, mut in_list) = (Vec::new(), 0, false, false);
    for (at, letter) in text.char_indices() {
        match letter {
            _ if std::mem::take(&mut escaped) => {}
            '\\' => escaped = true,
            '{' if text[..at].ends_with('=') => in_list = true,
            '}' => in_list = false,
            _ if letter == sign && !in_list => parts.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn unescape(text: &str) -> String {
    let mut letters = text.chars();
    std::iter::from_fn(|| letters.next().and_then(|letter| if letter == '\\' { letters.next() } else { Some(letter) }))
        .collect()
}

fn set_path(name: &str) -> Result<Vec<Step>, String> {
    let mut path = Vec::new();
    for part in split(name, '.') {
        let pieces = split(part, '[');
        path.push(Step::Key(unescape(pieces[0])));
        for piece in &pieces[1..] {
            path.extend(super::super::path::parse(&format!("[{piece}"))?);
        }
    }
    if path.len() > sutler_catalog::limits::DEPTH / 2 { Err("its name has too many parts".into()) } else { Ok(path) }
}

/// As Helm reads `--set`.
fn assignments(text: &str) -> Result<Vec<(Vec<Step>, Tree)>, String> {
    let typed = |text: &str| match unescape(text) {
        text if text.eq_ignore_ascii_case("null") => Tree::Scalar(Value::Null),
        text => call("scalar", [text.as_str().into()]),
    };
    let assignment = |assignment: &str| {
        let name = split(assignment, '=')[0];
        let value = assignment.get(name.len() + 1..).ok_or("Helm would split it at its comma, and then fail")?;
        let items = value.strip_prefix('{').and_then(|list| list.strip_suffix('}'));
        let value = items.map_or_else(|| typed(value), |items| super::list(split(items, ',').into_iter().map(typed)));
        Ok((set_path(name)?, value))
    };
    split(text, ',').into_iter().filter(|part| !part.is_empty()).map(assignment).collect()
}
