//! The helpers. Each takes its subject first.

mod collections;
mod encodings;
mod numbers;
mod reshaping;
mod text;

use std::{cell::RefCell, ops::Deref, sync::Arc};

use self::Form::*;
use super::{
    budget::Budget,
    data::{Data, Gap},
    pattern::Pattern,
};

const MAX_BYTES: usize = 4 << 20;
const MANY: usize = usize::MAX;

type Outcome = Result<Data, Gap>;
/// Called only with a number of arguments that the helper accepts.
type Run = fn(&Args) -> Outcome;

/// A helper's arguments. The evaluator pays for one pass over them and over the result, and the helper for the rest.
pub struct Args<'a> {
    values: &'a [Data],
    budget: RefCell<&'a mut Budget>,
}

impl Deref for Args<'_> {
    type Target = [Data];

    fn deref(&self) -> &[Data] {
        self.values
    }
}

impl<'a> Args<'a> {
    pub fn new(values: &'a [Data], budget: &'a mut Budget) -> Self {
        Self { values, budget: RefCell::new(budget) }
    }

    fn spend(&self, bytes: usize) -> Result<(), Gap> {
        self.budget.borrow_mut().spend(bytes)
    }

    /// For a helper that goes through its arguments at every depth, that many times.
    fn spend_deeply(&self, times: usize) -> Result<(), Gap> {
        self.iter().try_for_each(|value| self.spend(value.weight().saturating_mul(times)))
    }

    /// The first argument's, for a helper that uses the other arguments once for each.
    fn members(&self) -> Result<Vec<(Data, Data)>, Gap> {
        let others: usize = self[1..].iter().filter(|other| other.count() == 0).map(Data::size).sum();
        self.spend(others.saturating_mul(self[0].count()))?;
        self[0].members(&mut self.budget.borrow_mut())
    }

    /// Pays for one search of the text.
    fn pattern(&self, source: &Data, text: &str) -> Result<Arc<Pattern>, Gap> {
        let pattern = self.budget.borrow_mut().pattern(&source.text()?)?;
        self.spend(pattern.search_cost(text)).map(|()| pattern)
    }
}

pub struct Helper {
    pub name: &'static str,
    /// The arguments, for messages.
    usage: &'static str,
    min: usize,
    max: usize,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    /// Moves values about without changing them, so secrets and holes pass through as they are.
    Arrange(Run),
    /// Like `Arrange`, but the first argument only picks among the others.
    Select(Run),
    /// Makes new text or numbers, which are secret if an argument is.
    Compute(Run),
    /// Like `Compute`, but no text of an argument reaches the result.
    Hash(Run),
    /// Gives a boolean or a count.
    Test(Run),
    /// Built into the evaluator.
    Form(Form),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    And,
    Or,
    Not,
    Eq,
    Ne,
    Ternary,
    Default,
    Optional,
    Required,
    Lookup,
    Concat,
}

const fn helper(name: &'static str, usage: &'static str, min: usize, max: usize, body: Body) -> Helper {
    Helper { name, usage, min, max, body }
}

static LOGIC: &[Helper] = &[
    helper("and", "A B…", 2, MANY, Body::Form(And)),
    helper("or", "A B…", 2, MANY, Body::Form(Or)),
    helper("not", "A", 1, 1, Body::Form(Not)),
    helper("eq", "A B", 2, 2, Body::Form(Eq)),
    helper("ne", "A B", 2, 2, Body::Form(Ne)),
    helper("ternary", "CONDITION THEN [ELSE]", 2, 3, Body::Form(Ternary)),
    helper("default", "VALUE… FALLBACK", 2, MANY, Body::Form(Default)),
    helper("optional", "VALUE", 1, 1, Body::Form(Optional)),
    helper("required", "VALUE MESSAGE", 2, 2, Body::Form(Required)),
    helper("lookup", "COLLECTION KEY…", 2, MANY, Body::Form(Lookup)),
    helper("get", "COLLECTION KEY…", 2, MANY, Body::Form(Lookup)),
    helper("concat", "TEXT…", 1, MANY, Body::Form(Concat)),
    helper("fail", "MESSAGE", 1, 1, Body::Test(|args| Err(Gap::Failed(args[0].text()?.into_owned())))),
];

pub fn all() -> impl Iterator<Item = &'static Helper> {
    [LOGIC, text::HELPERS, numbers::HELPERS, collections::HELPERS, reshaping::HELPERS, encodings::HELPERS]
        .into_iter()
        .flatten()
}

pub fn find(name: &str) -> Option<&'static Helper> {
    all().find(|helper| helper.name == name)
}

impl Helper {
    pub fn accepts(&self, count: usize) -> Result<(), String> {
        if (self.min..=self.max).contains(&count) && (self.name != "dict" || count.is_multiple_of(2)) {
            return Ok(());
        }
        let Self { name, usage, .. } = self;
        let plural = if count == 1 { "" } else { "s" };
        Err(format!("`{name}` cannot take {count} argument{plural}; did you mean `{name} {usage}`?"))
    }
}

/// To be asked before a large value is made.
pub fn fits(bytes: usize) -> Result<(), Gap> {
    if bytes > MAX_BYTES { Err(format!("the value is larger than {} MiB", MAX_BYTES >> 20).into()) } else { Ok(()) }
}

/// Text never equals a number, but 1 equals 1.0.
pub fn equal(left: &Data, right: &Data) -> Result<bool, Gap> {
    Ok(match (left, right) {
        (Data::Number(left), Data::Number(right)) if left.is_f64() || right.is_f64() => left.as_f64() == right.as_f64(),
        (Data::Text(left), Data::Text(right)) => left == right,
        (Data::Null, Data::List(_) | Data::Map(_)) | (Data::List(_) | Data::Map(_), Data::Null) => false,
        _ => left.whole()?.size() == right.whole()?.size() && identical(left, right),
    })
}

fn identical(left: &Data, right: &Data) -> bool {
    match (left, right) {
        (Data::Null, Data::Null) => true,
        (Data::Bool(left), Data::Bool(right)) => left == right,
        (Data::Number(left), Data::Number(right)) => left == right,
        (Data::Text(left), Data::Text(right)) => left == right,
        (Data::List(left), Data::List(right)) => {
            left.items.len() == right.items.len() && left.items.iter().zip(&right.items).all(|(a, b)| identical(a, b))
        }
        (Data::Map(left), Data::Map(right)) => {
            left.items.keys().eq(right.items.keys())
                && left.items.values().zip(right.items.values()).all(|(a, b)| identical(a, b))
        }
        _ => false,
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T, Gap> {
    Err(Gap::Failed(message.into()))
}
