//! Helpers for text.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Args,
    Body::{Compute, Test},
    Data, Gap, Helper, MANY, Outcome, equal, fits, helper,
    numbers::{count, float, integer},
    refuse,
};
use crate::expr::budget::STEP;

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
    helper("regexMatch", "TEXT PATTERN", 2, 2, Test(|args| is_match(args, &args[1]).map(Data::Bool))),
    helper("regexFind", "TEXT PATTERN [GROUP]", 2, 3, Compute(regex_find)),
    helper("regexReplace", "TEXT PATTERN NEW", 3, 3, Compute(regex_replace)),
];

fn pair(args: &Args, run: fn(&str, &str) -> Data) -> Outcome {
    Ok(run(&args[0].text()?, &args[1].text()?))
}

fn contains(args: &Args) -> Outcome {
    let Data::List(list) = &args[0] else { return pair(args, |text, part| Data::Bool(text.contains(part))) };
    for item in &list.items {
        args.spend(STEP / 4 + item.size().min(args[1].size()))?;
        if equal(item, &args[1])? {
            return Ok(Data::Bool(true));
        }
    }
    Ok(Data::Bool(false))
}

fn replace(args: &Args) -> Outcome {
    let (text, old, new) = (args[0].text()?, args[1].text()?, args[2].text()?);
    let matches = text.matches(&*old).count();
    args.spend(matches * STEP / 4)?;
    fits(matches.saturating_mul(new.len()))?;
    Ok(text.replace(&*old, &new).into())
}

fn split(args: &Args) -> Outcome {
    let (text, separator) = (args[0].text()?, args[1].text()?);
    if separator.is_empty() {
        return refuse("the separator is empty");
    }
    args.spend(text.matches(&*separator).count() * STEP)?;
    Ok(Data::list(text.split(&*separator).filter(|_| !text.is_empty()).map(Data::from)))
}

fn join(args: &Args) -> Outcome {
    let parts = args[0].items()?.iter().map(Data::text).collect::<Result<Vec<_>, _>>()?;
    let separator = args[1].text()?;
    fits(parts.len().saturating_mul(separator.len()))?;
    Ok(parts.join(&*separator).into())
}

fn truncate(args: &Args) -> Outcome {
    Ok(args[0].text()?.chars().take(count(&args[1])?).collect::<String>().into())
}

fn indent(args: &Args) -> Outcome {
    let (text, spaces) = (args[0].text()?, count(&args[1])?);
    let lines = text.lines().count().max(1);
    args.spend(lines * STEP / 4)?;
    fits(spaces.saturating_mul(lines))?;
    let margin = " ".repeat(spaces);
    Ok(text.split_inclusive('\n').flat_map(|line| [margin.as_str(), line]).collect::<String>().into())
}

fn format(args: &Args) -> Outcome {
    static VERB: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)%([-0]?)([0-9]{0,3})(?:\.([0-9]{1,3}))?(.?)").expect("a fixed pattern"));
    let pattern = args[0].text()?;
    let (mut result, mut done, mut values) = (String::new(), 0, args[1..].iter());
    for verb in VERB.captures_iter(&pattern) {
        args.spend(4 * STEP)?;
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
            _ => return refuse("the pattern has a `%` that is not one of %s, %v, %q, %d, %x, %f, %%"),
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

/// Whether the first argument matches.
pub fn is_match(args: &Args, pattern: &Data) -> Result<bool, Gap> {
    let text = args[0].text()?;
    Ok(args.pattern(pattern, &text)?.regex.is_match(&text))
}

fn regex_find(args: &Args) -> Outcome {
    let (text, group) = (args[0].text()?, args.get(2).map_or(Ok(0), count)?);
    let found = args.pattern(&args[1], &text)?.regex.captures(&text).and_then(|groups| groups.get(group));
    Ok(found.map_or(Data::Null, |found| found.as_str().into()))
}

fn regex_replace(args: &Args) -> Outcome {
    let (text, new) = (args[0].text()?, args[2].text()?);
    let (mut result, mut done, insertions) = (String::new(), 0, new.matches('$').count());
    let pattern = args.pattern(&args[1], &text)?;
    args.spend(pattern.read_ahead_cost())?;
    let mut read_ahead = pattern.read_ahead();
    for groups in pattern.regex.captures_iter(&text) {
        let range = groups.get_match().range();
        let rest = read_ahead.as_mut().map_or("", |ahead| ahead.text(&text, done, range.end));
        args.spend(4 * STEP + new.len() + insertions * STEP / 4)?;
        // Even a search that ends with its match may read as far on as the pattern is long.
        args.spend(pattern.search_cost(rest).max(pattern.overrun_cost()))?;
        fits(result.len() + insertions.saturating_mul(range.len()))?;
        result.push_str(&text[done..range.start]);
        groups.expand(&new, &mut result);
        done = range.end;
    }
    Ok((result + &text[done..]).into())
}
