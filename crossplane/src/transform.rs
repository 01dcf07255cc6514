//! Transforms, as calls of helpers.

use serde_json::{Value, json};

use super::{
    Notes,
    input::Item,
    tree::{
        Presence::Sure,
        Tree::{self, Call, List, Missing},
        call, concat, map,
    },
};

const MAX_PARTS: usize = 10_000;

/// With its type as JSON Schema names it, or "" where that is not known.
#[derive(Clone)]
pub(super) struct Typed {
    pub tree: Tree,
    pub sort: &'static str,
}

impl From<Tree> for Typed {
    fn from(tree: Tree) -> Self {
        let sort = match &tree {
            Tree::Scalar(Value::String(_)) | Call("concat", _) => "string",
            Tree::Read(path, _) if path[0] == "instance" => "string",
            Tree::Scalar(Value::Bool(_)) => "boolean",
            Tree::Scalar(Value::Number(number)) if number.is_f64() => "number",
            Tree::Scalar(Value::Number(_)) => "integer",
            List(..) => "array",
            Tree::Map(..) => "object",
            _ => "",
        };
        Self { tree, sort }
    }
}

impl Typed {
    /// Go's `%v`.
    fn printed(self) -> Tree {
        if self.sort == "array" {
            concat(["[".into(), call("join", [self.tree, " ".into()]), "]".into()])
        } else {
            self.tree
        }
    }
}

fn text(tree: Tree) -> Typed {
    Typed { tree, sort: "string" }
}

fn needed(item: Item, field: &str) -> Result<Tree, String> {
    Some(item.at(field))
        .filter(|found| found.exists())
        .map(Item::tree)
        .ok_or_else(|| format!("a transform lacks `{field}`"))
}

/// The type that they all have.
fn common_sort<'t>(results: impl IntoIterator<Item = &'t Tree>) -> &'static str {
    let sorts = results.into_iter().map(|result| Typed::from(result.clone()).sort);
    sorts.reduce(|one, other| if one == other { one } else { "" }).unwrap_or_default()
}

pub(super) fn apply(transform: Item, input: Typed, notes: &mut Notes) -> Result<Typed, String> {
    if input.tree.all().len() > MAX_PARTS {
        return Err("its expression grows too large".into());
    }
    match transform.text("type").unwrap_or_default() {
        "map" => {
            let table = needed(transform, "map")?;
            Ok(Typed { sort: common_sort(table.children()), tree: call("choose", [input.tree, table]) })
        }
        "match" => first_match(transform, input),
        "math" => math(transform, input),
        "string" => string(transform, input, notes),
        "convert" => convert(transform, input),
        other => Err(format!("there is no transform of the type `{other}`")),
    }
}

fn first_match(transform: Item, input: Typed) -> Result<Typed, String> {
    let mut rules = Vec::new();
    for pattern in transform.list("match.patterns") {
        let test = match pattern.text("type").unwrap_or("literal") {
            "literal" => ("equals", needed(pattern, "literal")?),
            "regexp" => ("regex", needed(pattern, "regexp")?),
            other => return Err(format!("there is no pattern of the type `{other}`")),
        };
        rules.push(map([test, ("result", pattern.key("result").tree())]));
    }
    let fallback = match transform.text("match.fallbackTo") {
        Some("Input") => input.tree.clone(),
        _ => transform.at("match.fallbackValue").tree(),
    };
    let results: Vec<_> = rules.iter().map(|rule| rule.at("result")).chain([fallback.clone()]).collect();
    let arguments = [input.tree, List(rules, Sure)].into_iter().chain(Some(fallback).filter(|it| *it != Missing));
    Ok(Typed { tree: call("match", arguments), sort: common_sort(&results) })
}

fn math(transform: Item, Typed { tree, sort }: Typed) -> Result<Typed, String> {
    let (helper, beyond, field) = match transform.text("math.type").unwrap_or("Multiply") {
        "Multiply" => return Ok(Typed { tree: call("mul", [tree, needed(transform, "math.multiply")?]), sort }),
        "ClampMin" => ("max", "lt", "math.clampMin"),
        "ClampMax" => ("min", "gt", "math.clampMax"),
        other => return Err(format!("there is no math of the type `{other}`")),
    };
    let bound = needed(transform, field)?;
    let tree = match sort {
        // Crossplane compares without the fraction.
        "number" if tree != Missing => {
            call("ternary", [call(beyond, [call("int", [tree.clone()]), bound.clone()]), bound, tree])
        }
        _ => call(helper, [tree, bound]),
    };
    Ok(Typed { tree, sort })
}

fn string(transform: Item, input: Typed, notes: &mut Notes) -> Result<Typed, String> {
    let field = |name: &str| needed(transform, &format!("string.{name}"));
    Ok(text(match transform.text("string.type").unwrap_or("Format") {
        "Format" => format(transform.at("string.fmt"), &[input], notes)?,
        "TrimPrefix" => call("trimPrefix", [input.printed(), field("trim")?]),
        "TrimSuffix" => call("trimSuffix", [input.printed(), field("trim")?]),
        "Replace" => {
            call("replace", [input.printed(), field("replace.search")?, field("replace.replace").unwrap_or("".into())])
        }
        "Join" => call("join", [input.tree, field("join.separator").unwrap_or("".into())]),
        "Regexp" => {
            let arguments = [input.printed(), field("regexp.match")?].into_iter().chain(field("regexp.group").ok());
            // No match gives null, which `string` refuses.
            call("string", [call("regexFind", arguments)])
        }
        "Convert" => {
            let hashed = || match input.sort {
                "array" | "object" => call("safeJson", [input.tree.clone()]),
                _ => input.tree.clone(),
            };
            match field("convert")?.text().unwrap_or_default() {
                "ToUpper" => call("upper", [input.printed()]),
                "ToLower" => call("lower", [input.printed()]),
                "ToBase64" => call("b64enc", [input.printed()]),
                "FromBase64" => call("b64dec", [input.tree]),
                "ToJson" => call("safeJson", [input.tree]),
                "ToSha1" => call("sha1", [hashed()]),
                "ToSha256" => call("sha256", [hashed()]),
                "ToSha512" => call("sha512", [hashed()]),
                "ToAdler32" => call("adler32", [hashed()]),
                other => return Err(format!("there is no string conversion `{other}`")),
            }
        }
        other => return Err(format!("there is no string transform of the type `{other}`")),
    }))
}

fn convert(transform: Item, input: Typed) -> Result<Typed, String> {
    let is_number = matches!(input.sort, "integer" | "number");
    let (helper, sort) = match (transform.text("convert.toType").unwrap_or_default(), transform.text("convert.format"))
    {
        ("string", _) => ("string", "string"),
        ("int" | "int64", _) => ("int", "integer"),
        ("float64", Some("quantity")) => ("fromQuantity", "number"),
        ("float64", _) => (if input.sort == "boolean" { "int" } else { "number" }, "number"),
        ("bool", _) if is_number => {
            return Ok(Typed { tree: call("contains", [json!([1]).into(), input.tree]), sort: "boolean" });
        }
        ("bool", _) => ("bool", "boolean"),
        ("object", Some("json")) => ("fromJson", "object"),
        ("array", Some("json")) => ("fromJson", "array"),
        (other, _) => return Err(format!("nothing can be converted to `{other}` in this format")),
    };
    let is_same = input.sort == sort || (is_number && sort == "number");
    Ok(Typed { tree: if is_same { input.tree } else { call(helper, [input.tree]) }, sort })
}

/// Go's `Sprintf`.
pub(super) fn format(pattern: Item, values: &[Typed], notes: &mut Notes) -> Result<Tree, String> {
    let mut rest = pattern.as_text().ok_or("it lacks `fmt`")?;
    let (mut parts, mut next, mut indexed) = (Vec::new(), 0, false);
    while let Some((before, after)) = rest.split_once('%') {
        parts.push(before.into());
        let end = after.find(|letter: char| !letter.is_ascii_digit() && !"+-# .[]".contains(letter));
        let (options, after) = after.split_at(end.ok_or("its `fmt` ends inside a `%`")?);
        let mut letters = after.chars();
        let verb = letters.next().unwrap_or('%');
        rest = letters.as_str();
        if verb == '%' {
            parts.push("%".into());
            continue;
        }
        let mut options = options.to_owned();
        if let Some((start, end)) = options.find('[').zip(options.find(']')).filter(|(start, end)| start < end) {
            next = options[start + 1..end].parse::<usize>().unwrap_or(0).wrapping_sub(1);
            options.replace_range(start..=end, "");
            indexed = true;
        }
        let value = values.get(next).ok_or("its `fmt` needs more values than it has")?.clone();
        next += 1;
        if matches!((verb, value.sort), ('s' | 'q', "integer" | "number" | "boolean") | ('d', "string")) {
            notes.insert(pattern.note(format!(
                "Crossplane prints `%!{verb}(…)` for a value of the type {}; Sutler prints the value",
                value.sort
            )));
        }
        let formatted = |verb, tree| call("format", [format!("%{options}{verb}").as_str().into(), tree]);
        parts.push(match verb {
            _ if options.contains(['+', '#', ' ']) && verb != 'v' => {
                return Err(format!("Sutler has no format `%{options}{verb}`"));
            }
            's' | 'v' | 'd' | 't' if options.trim_matches('+').is_empty() => value.printed(),
            'x' if value.sort == "string" && options.is_empty() => call("hex", [value.tree]),
            'X' => call("upper", [formatted('x', value.tree)]),
            's' | 'v' | 'd' | 'q' | 'x' | 'f' => formatted(verb, value.printed()),
            _ => return Err(format!("Sutler has no format `%{options}{verb}`")),
        });
    }
    if next < values.len() && !indexed {
        notes.insert(
            pattern
                .note("Crossplane appends `%!(EXTRA …)` for the values that this `fmt` does not use; Sutler does not"),
        );
    }
    parts.push(rest.into());
    Ok(match concat(parts) {
        _ if values.iter().any(|value| value.tree == Missing) => Missing,
        Call("concat", only) if only.len() == 1 && values.iter().all(|value| value.sort == "string") => only[0].clone(),
        tree => tree,
    })
}
