//! Helpers that pick a value by rules, or change part of one.

use super::{
    Args,
    Body::{Arrange, Select, Test},
    Data, Gap, Helper, MANY, Outcome,
    collections::field,
    equal, helper,
    numbers::count,
    refuse,
    text::is_match,
};
use crate::expr::{budget::STEP, data::Entries};

const MAX_INDEX: usize = 1024;
const MAX_KEYS: usize = 64;

pub static HELPERS: &[Helper] = &[
    helper("choose", "KEY MAP", 2, 2, Select(choose)),
    helper("match", "TEXT RULES [FALLBACK]", 2, 3, Select(first_match)),
    helper("hasCondition", "OBJECT TYPE [STATUS]", 2, 3, Test(has_condition)),
    helper("mergeWith", "BASE OVER OPTION…", 2, MANY, Arrange(merge_with)),
    helper(
        "assign",
        "COLLECTION KEY… VALUE",
        3,
        MAX_KEYS,
        Arrange(|args| match &args[args.len() - 1] {
            Data::Null => Ok(args[0].clone()),
            value => assign(args, &args[0], &args[1..args.len() - 1], value, true),
        }),
    ),
];

fn choose(args: &Args) -> Outcome {
    let (key, table) = (args[0].text()?, args[1].entries()?);
    let keys = || table.keys().take(20).map(String::as_str).collect::<Vec<_>>().join(", ");
    table.get(&*key).cloned().ok_or_else(|| format!("`{key}` is not one of {}", keys()).into())
}

fn first_match(args: &Args) -> Outcome {
    let subject = args[0].whole()?;
    for rule in args[1].items()? {
        let rule = rule.entries()?;
        let fits = match (rule.get("equals"), rule.get("regex")) {
            (Some(value), None) => equal(subject, value)?,
            (None, Some(pattern)) => is_match(args, pattern)?,
            _ => return refuse("a rule needs either `equals` or `regex`"),
        };
        if fits {
            return Ok(rule.get("result").cloned().unwrap_or(Data::Null));
        }
    }
    Ok(args.get(2).cloned().unwrap_or(Data::Null))
}

fn has_condition(args: &Args) -> Outcome {
    let status = args.get(2).cloned().unwrap_or_else(|| "True".into());
    let conditions = field(&args[0], &["status".into(), "conditions".into()])?.unwrap_or(Data::Null);
    args.spend(conditions.weight())?;
    for (_, condition) in conditions.members(&mut args.budget.borrow_mut())? {
        let is = |key: &str, wanted| field(&condition, &[key.into()])?.map_or(Ok(false), |found| equal(&found, wanted));
        if is("type", &args[1])? && is("status", &status)? {
            return Ok(Data::Bool(true));
        }
    }
    Ok(Data::Bool(false))
}

fn merge_with(args: &Args) -> Outcome {
    args.spend_deeply(2)?;
    let (mut keep, mut append) = (false, false);
    for option in &args[2..] {
        match &*option.text()? {
            "keep" => keep = true,
            "append" => append = true,
            other => return refuse(format!("`{other}` is neither `keep` nor `append`")),
        }
    }
    match (&args[0], &args[1]) {
        (base, Data::Null) => Ok(base.clone()),
        (Data::List(base), Data::List(over)) if append => {
            let text = |item: &Data| item.to_json().map(|json| json.to_string());
            let present = base.items.iter().map(text).collect::<Result<std::collections::BTreeSet<_>, Gap>>()?;
            args[1].whole()?;
            let new = over.items.iter().filter(|item| !present.contains(&item.shown().to_string()));
            Ok(Data::list(base.items.iter().chain(new).cloned()))
        }
        (base, over) => Ok(merged(base, over, keep, append)),
    }
}

fn merged(base: &Data, over: &Data, keep: bool, append: bool) -> Data {
    match (base, over) {
        (Data::Hole(gap), _) | (_, Data::Hole(gap)) => (**gap).clone().opaque().into(),
        (Data::Map(base), Data::Map(over)) => {
            let mut entries = base.items.clone();
            for (key, value) in &over.items {
                let value = entries.get(key).map_or_else(|| value.clone(), |below| merged(below, value, keep, append));
                entries.insert(key.clone(), value);
            }
            Data::map(entries)
        }
        (Data::List(base), Data::List(over)) if append => Data::list(base.items.iter().chain(&over.items).cloned()),
        _ if keep && base.is_true() => base.clone(),
        _ => over.clone(),
    }
}

/// Below a `*`, nothing is created.
fn assign(args: &Args, base: &Data, keys: &[Data], value: &Data, create: bool) -> Outcome {
    let Some((key, rest)) = keys.split_first() else { return Ok(value.clone()) };
    args.spend(4 * STEP + key.size() + base.count() * STEP / 2)?;
    if key.text()? == "*" {
        let each = |item: &Data| assign(args, item, rest, value, false);
        return match base {
            Data::Null => Ok(Data::Null),
            Data::List(list) => Ok(Data::list(list.items.iter().map(each).collect::<Result<Vec<_>, _>>()?)),
            map => {
                let entries = map.entries()?.iter().map(|(key, item)| Ok((key.clone(), each(item)?)));
                Ok(Data::map(entries.collect::<Result<Entries, Gap>>()?))
            }
        };
    }
    let creates = create && !rest.iter().any(|key| matches!(key, Data::Text(text) if &**text == "*"));
    if !creates && field(base, &[key.text()?.into_owned()])?.is_none() {
        return Ok(base.clone());
    }
    if let Data::Number(_) = key {
        let index = count(key)?;
        if index > MAX_INDEX {
            return refuse(format!("an index may be at most {MAX_INDEX}"));
        }
        args.spend(index * STEP / 2)?;
        let mut items = if let Data::Null = base { Vec::new() } else { base.items()?.to_vec() };
        items.resize(items.len().max(index + 1), Data::Null);
        items[index] = assign(args, &items[index], rest, value, create)?;
        return Ok(Data::list(items));
    }
    let mut entries = if let Data::Null = base { Entries::new() } else { base.entries()?.clone() };
    let entry = entries.entry(key.text()?.into_owned()).or_insert(Data::Null);
    *entry = assign(args, entry, rest, value, create)?;
    Ok(Data::map(entries))
}
