//! Helpers for lists and maps.

use std::collections::BTreeSet;

use super::{
    Args,
    Body::{Arrange, Test},
    Data, Gap, Helper, MANY, Outcome, fits, helper,
    numbers::{count, float, integer},
    refuse,
};
use crate::expr::{budget::STEP, data::Entries};

const MAX_RANGE: i64 = 10_000;

pub static HELPERS: &[Helper] = &[
    helper("list", "VALUE…", 0, MANY, Arrange(|args| Ok(Data::list(args.to_vec())))),
    helper("range", "[START] END", 1, 2, Arrange(range)),
    helper("first", "LIST", 1, 1, Arrange(|args| end(args[0].items()?.first()))),
    helper("last", "LIST", 1, 1, Arrange(|args| end(args[0].items()?.last()))),
    helper("append", "LIST VALUE…", 2, MANY, Arrange(|args| Ok(Data::list([args[0].items()?, &args[1..]].concat())))),
    helper("flatten", "LIST…", 1, MANY, Arrange(|args| args.spend_deeply(1).and_then(|()| flatten(args)))),
    helper("slice", "LIST START [END]", 2, 3, Arrange(slice)),
    helper("length", "TEXT_OR_COLLECTION", 1, 1, Test(length)),
    helper("pluck", "COLLECTION KEY…", 2, MANY, Arrange(pluck)),
    helper("where", "COLLECTION KEY VALUE", 3, 3, Arrange(filter)),
    helper("sort", "LIST", 1, 1, Arrange(sort)),
    helper("uniq", "LIST", 1, 1, Arrange(uniq)),
    helper("dict", "KEY VALUE…", 0, MANY, Arrange(|args| distinct(args.chunks(2).map(|pair| (&pair[0], &pair[1]))))),
    helper("zip", "KEYS VALUES", 2, 2, Arrange(|args| zip(args))),
    helper("keyBy", "COLLECTION KEY…", 2, MANY, Arrange(|args| zip(&[pluck(args)?, values(args)?]))),
    helper("entries", "MAP", 1, 1, Arrange(entries)),
    helper("merge", "MAP…", 1, MANY, Arrange(merge)),
    helper(
        "keys",
        "MAP",
        1,
        1,
        Arrange(|args| Ok(Data::list(args[0].entries()?.keys().map(|key| key.as_str().into())))),
    ),
    helper("values", "MAP", 1, 1, Arrange(values)),
    helper("hasKey", "MAP KEY", 2, 2, Test(has_key)),
    helper("pick", "MAP KEY…", 2, MANY, Arrange(|args| select(args, true))),
    helper("omit", "MAP KEY…", 2, MANY, Arrange(|args| select(args, false))),
    helper("compact", "COLLECTION", 1, 1, Arrange(compact)),
];

fn range(args: &Args) -> Outcome {
    let (start, end) =
        if let [start, end] = &args[..] { (integer(start)?, integer(end)?) } else { (0, integer(&args[0])?) };
    if end.saturating_sub(start) > MAX_RANGE {
        return refuse(format!("a range may have at most {MAX_RANGE} numbers"));
    }
    Ok(Data::list((start..end).map(|number| Data::Number(number.into()))))
}

fn end(item: Option<&Data>) -> Outcome {
    item.cloned().ok_or_else(|| Gap::Missing("the list is empty, so it has no first or last item".into(), None))
}

fn flatten(args: &[Data]) -> Outcome {
    fn collect(data: &Data, flat: &mut Vec<Data>) -> Result<(), Gap> {
        match data.clone().known().map_err(Gap::opaque)? {
            Data::List(list) => return list.items.iter().try_for_each(|item| collect(item, flat)),
            Data::Null => {}
            item => flat.push(item),
        }
        Ok(())
    }
    fits(args.iter().map(Data::size).sum())?;
    let mut flat = Vec::new();
    args.iter().try_for_each(|list| collect(list, &mut flat))?;
    Ok(Data::list(flat))
}

fn slice(args: &Args) -> Outcome {
    let end = args.get(2).map_or(Ok(usize::MAX), count)?;
    Ok(Data::list(args[0].items()?.iter().take(end).skip(count(&args[1])?).cloned()))
}

fn length(args: &Args) -> Outcome {
    match &args[0] {
        Data::Text(text) => Ok(text.chars().count().into()),
        Data::List(list) => Ok(list.items.len().into()),
        Data::Map(map) => Ok(map.items.len().into()),
        Data::Null => Ok(0.into()),
        other => Err(other.expected("text, a list or a map")),
    }
}

fn texts(keys: &[Data]) -> Result<Vec<String>, Gap> {
    keys.iter().map(|key| Ok(key.text()?.into_owned())).collect()
}

fn values(args: &Args) -> Outcome {
    Ok(Data::list(args.members()?.into_iter().map(|(_, item)| item)))
}

fn pluck(args: &Args) -> Outcome {
    let path = texts(&args[1..])?;
    let field = |(_, item): (Data, Data)| match item.at(&path, &|| path.join(".")) {
        Err(gap @ (Gap::Later { .. } | Gap::Waiting(_))) => Ok(gap.into()),
        other => other,
    };
    Ok(Data::list(args.members()?.into_iter().map(field).collect::<Result<Vec<_>, _>>()?))
}

fn filter(args: &Args) -> Outcome {
    let (path, mut kept) = (texts(&args[1..2])?, Vec::new());
    for (_, item) in args.members()? {
        if let Some(field) = field(&item, &path)?
            && super::equal(&field, &args[2])?
        {
            kept.push(item);
        }
    }
    Ok(Data::list(kept))
}

pub fn field(data: &Data, path: &[String]) -> Result<Option<Data>, Gap> {
    match data.at(path, &|| path.join(".")) {
        Ok(found) => Ok(Some(found)),
        Err(Gap::Missing(..) | Gap::Waiting(_)) => Ok(None),
        Err(gap) => Err(gap.opaque()),
    }
}

fn has_key(args: &Args) -> Outcome {
    let key = texts(&args[1..])?;
    let map = args[0].clone().known().map_err(Gap::opaque)?;
    let listed = matches!(map, Data::Map(_)) && map.entries()?.contains_key(&key[0]);
    Ok(Data::Bool(listed || field(&map, &key)?.is_some()))
}

fn sort(args: &Args) -> Outcome {
    args.spend_deeply(1 + args[0].count().max(1).ilog2() as usize / 4)?;
    let mut keyed = Vec::new();
    for item in args[0].items()? {
        let number = if matches!(item, Data::Number(_)) { float(item)? } else { f64::INFINITY };
        keyed.push((number, item.text()?, item));
    }
    keyed.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
    Ok(Data::list(keyed.into_iter().map(|(_, _, item)| item.clone())))
}

fn uniq(args: &Args) -> Outcome {
    args.spend_deeply(2)?;
    let mut seen = BTreeSet::new();
    Ok(Data::list(args[0].whole()?.items()?.iter().filter(|item| seen.insert(item.shown().to_string())).cloned()))
}

fn distinct<'a>(pairs: impl Iterator<Item = (&'a Data, &'a Data)>) -> Outcome {
    let mut map = Entries::new();
    for (key, value) in pairs {
        let key = key.text()?;
        if map.insert(key.to_string(), value.clone()).is_some() {
            return refuse(format!("the key `{key}` is there twice"));
        }
    }
    Ok(Data::map(map))
}

fn zip(args: &[Data]) -> Outcome {
    let (keys, values) = (args[0].items()?, args[1].items()?);
    if keys.len() != values.len() {
        return refuse(format!("there are {} keys but {} values", keys.len(), values.len()));
    }
    distinct(keys.iter().zip(values))
}

fn entries(args: &Args) -> Outcome {
    args.spend(args[0].count() * 8 * STEP)?;
    let entry = |(key, value)| Data::map([("key".to_owned(), key), ("value".to_owned(), value)]);
    Ok(Data::list(args.members()?.into_iter().map(entry)))
}

fn merge(args: &Args) -> Outcome {
    fn overlay(base: &mut Entries, over: &Entries) {
        for (key, value) in over {
            let merged = match (base.get(key), value) {
                (Some(Data::Map(below)), Data::Map(above)) => {
                    let mut inner = below.items.clone();
                    overlay(&mut inner, &above.items);
                    Data::map(inner)
                }
                (Some(Data::Hole(gap)), Data::Map(_)) => (**gap).clone().opaque().into(),
                _ => value.clone(),
            };
            base.insert(key.clone(), merged);
        }
    }
    args.spend_deeply(1)?;
    let mut merged = Entries::new();
    for map in args.iter().filter(|map| !matches!(map, Data::Null)) {
        overlay(&mut merged, map.entries()?);
    }
    Ok(Data::map(merged))
}

fn select(args: &Args, keep: bool) -> Outcome {
    args[1..].iter().try_for_each(|keys| args.spend(keys.weight()))?;
    let keys: BTreeSet<_> = texts(flatten(&args[1..])?.items()?)?.into_iter().collect();
    Ok(Data::map(args[0].entries()?.clone().into_iter().filter(|(key, _)| keys.contains(key) == keep)))
}

fn compact(args: &Args) -> Outcome {
    match &args[0] {
        Data::List(list) => Ok(Data::list(list.items.iter().filter(|item| !matches!(item, Data::Null)).cloned())),
        map => Ok(Data::map(map.entries()?.clone().into_iter().filter(|(_, item)| !matches!(item, Data::Null)))),
    }
}
