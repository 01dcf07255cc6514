//! Helpers for text.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use regex::{Regex, RegexBuilder};

use super::{
    Body::{Compute, Test},
    Data, Gap, Helper, MANY, Outcome, equal, fits, helper,
    numbers::{count, float, integer},
    refuse,
};

pub static HELPERS: &[Helper] = &[
    helper("upper", "TEXT", 1, 1, Compute(|args| Ok(args[0].text()?.to_uppercase().into()))),
    helper("lower", "TEXT", 1, 1, Compute(|args| Ok(args[0].text()?.to_lowercase().into()))),
    helper("trim", "TEXT", 1, 1, Compute(|args| Ok(args[0].text()?.trim().into()))),
    helper("trimPrefix", "TEXT PREFIX", 2, 2, Compute(|args| pair(args, |a, b| a.strip_prefix(b).unwrap_or(a).into()))),
    helper("trimSuffix", "TEXT SUFFIX", 2, 2, Compute(|args| pair(args, |a, b| a.strip_suffix(b).unwrap_or(a).into()))),
    helper("startsWith", "TEXT PREFIX", 2, 2, Test(|args| pair(args, |a, b| Data::Bool(a.starts_with(b))))),
    helper("endsWith", "TEXT SUFFIX", 2, 2, Test(|args| pair(args, |a, b| Data::Bool(a.ends_with(b))))),
    helper("contains", "TEXT_OR_LIST PART", 2, 2, Test(contains)),
    helper("replace", "TEXT OLD NEW", 3, 3, Compute(replace)),
    helper("split", "TEXT SEPARATOR", 2, 2, Compute(split)),
    helper("join", "LIST SEPARATOR", 2, 2, Compute(join)),
    helper("truncate", "TEXT LENGTH", 2, 2, Compute(truncate)),
    helper("indent", "TEXT SPACES", 2, 2, Compute(indent)),
    helper("quote", "TEXT", 1, 1, Compute(|args| Ok(serde_json::Value::from(args[0].text()?).to_string().into()))),
    helper(
        "shellQuote",
        "TEXT",
        1,
        1,
        Compute(|args| Ok(format!("'{}'", args[0].text()?.replace('\'', "'\\''")).into())),
    ),
    helper("format", "PATTERN VALUE…", 1, MANY, Compute(format)),
    helper(
        "regexMatch",
        "TEXT PATTERN",
        2,
        2,
        Test(|args| Ok(Data::Bool(regex(&args[1])?.is_match(&args[0].text()?)))),
    ),
    helper("regexFind", "TEXT PATTERN [GROUP]", 2, 3, Compute(regex_find)),
    helper("regexReplace", "TEXT PATTERN NEW", 3, 3, Compute(regex_replace)),
];

fn pair(args: &[Data], run: fn(&str, &str) -> Data) -> Outcome {
    Ok(run(&args[0].text()?, &args[1].text()?))
}

fn contains(args: &[Data]) -> Outcome {
    let Data::List(list) = &args[0] else { return pair(args, |text, part| Data::Bool(text.contains(part))) };
    for item in &list.items {
        if equal(item, &args[1])? {
            return Ok(Data::Bool(true));
        }
    }
    Ok(Data::Bool(false))
}

fn replace(args: &[Data]) -> Outcome {
    let (text, old, new) = (args[0].text()?, args[1].text()?, args[2].text()?);
    fits(text.matches(&*old).count().saturating_mul(new.len()))?;
    Ok(text.replace(&*old, &new).into())
}

fn split(args: &[Data]) -> Outcome {
    let (text, separator) = (args[0].text()?, args[1].text()?);
    if separator.is_empty() {
        return refuse("the separator is empty");
    }
    Ok(Data::list(text.split(&*separator).filter(|_| !text.is_empty()).map(Data::from)))
}

fn join(args: &[Data]) -> Outcome {
    let parts = args[0].items()?.iter().map(Data::text).collect::<Result<Vec<_>, _>>()?;
    let separator = args[1].text()?;
    fits(parts.len().saturating_mul(separator.len()))?;
    Ok(parts.join(&*separator).into())
}

fn truncate(args: &[Data]) -> Outcome {
    Ok(args[0].text()?.chars().take(count(&args[1])?).collect::<String>().into())
}

fn indent(args: &[Data]) -> Outcome {
    let (text, spaces) = (args[0].text()?, count(&args[1])?);
    fits(spaces.saturating_mul(text.lines().count().max(1)))?;
    let margin = " ".repeat(spaces);
    Ok(text.split_inclusive('\n').flat_map(|line| [margin.as_str(), line]).collect::<String>().into())
}

fn format(args: &[Data]) -> Outcome {
    static VERB: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)%([-0]?)([0-9]{0,3})(?:\.([0-9]{1,3}))?(.?)").expect("a fixed pattern"));
    let pattern = args[0].text()?;
    let (mut result, mut done, mut values) = (String::new(), 0, args[1..].iter());
    for verb in VERB.captures_iter(&pattern) {
        let range = verb.get_match().range();
        result.push_str(&pattern[done..range.start]);
        done = range.end;
        if &verb[4] == "%" {
            result.push('%');
            continue;
        }
        let Some(value) = values.next() else { return refuse("the pattern needs more values") };
        let precision = verb.get(3).and_then(|digits| digits.as_str().parse().ok());
        let text = match &verb[4] {
            "s" | "v" => value.text()?.chars().take(precision.unwrap_or(usize::MAX)).collect(),
            "q" => serde_json::Value::from(value.text()?).to_string(),
            "d" => integer(value)?.to_string(),
            "x" => format!("{:x}", count(value)?),
            "f" => format!("{:.*}", precision.unwrap_or(6), float(value)?),
            other => return refuse(format!("`%{other}` is not one of %s, %v, %q, %d, %x, %f, %%")),
        };
        let width = verb[2].parse().unwrap_or(0usize);
        result += &match (&verb[1], text.strip_prefix('-')) {
            ("-", _) => format!("{text:<width$}"),
            ("0", Some(digits)) => format!("-{digits:0>0$}", width.saturating_sub(1)),
            ("0", None) => format!("{text:0>width$}"),
            _ => format!("{text:>width$}"),
        };
        fits(result.len())?;
    }
    if values.next().is_some() {
        return refuse("there are more values than the pattern uses");
    }
    Ok((result + &pattern[done..]).into())
}

pub fn regex(pattern: &Data) -> Result<Arc<Regex>, Gap> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let pattern = pattern.text()?;
    if let Some(regex) = cache().get(&*pattern) {
        return Ok(regex.clone());
    }
    if pattern.len() > 1024 {
        return refuse("a pattern may have at most 1024 bytes");
    }
    let built = RegexBuilder::new(&pattern).size_limit(4 << 20).build();
    let regex = Arc::new(built.map_err(|error| format!("the pattern is not valid: {error}"))?);
    let mut cache = cache();
    if cache.len() >= 64 {
        cache.clear();
    }
    cache.insert(pattern.into_owned(), regex.clone());
    Ok(regex)
}

fn regex_find(args: &[Data]) -> Outcome {
    let (text, group) = (args[0].text()?, args.get(2).map_or(Ok(0), count)?);
    let found = regex(&args[1])?.captures(&text).and_then(|groups| groups.get(group));
    Ok(found.map_or(Data::Null, |found| found.as_str().into()))
}

fn regex_replace(args: &[Data]) -> Outcome {
    let (text, new) = (args[0].text()?, args[2].text()?);
    let (mut result, mut done, insertions) = (String::new(), 0, new.matches('$').count());
    for groups in regex(&args[1])?.captures_iter(&text) {
        let range = groups.get_match().range();
        fits(result.len() + insertions.saturating_mul(range.len()))?;
        result.push_str(&text[done..range.start]);
        groups.expand(&new, &mut result);
        done = range.end;
    }
    Ok((result + &text[done..]).into())
}
