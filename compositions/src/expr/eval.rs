//! Evaluates templates against a scope.

use std::ops::Range;

use serde_json::Value;

use super::{
    budget::{Budget, STEP},
    data::{Absent, Data, Entries, Gap},
    helpers::{Args, Body, Form, Helper, equal, fits},
    is_template,
    syntax::{self, Block, Expr, Node, Part},
};
use crate::{
    json,
    secrets::{LONG, Secrets, with_surroundings},
};

const MAX_DEPTH: usize = 64;

/// Given a path, the value of its first few segments and how many those are.
pub type Scope<'a> = &'a dyn Fn(&[String]) -> (Data, usize);

/// What all evaluations of one walk add to.
#[derive(Clone, Default)]
pub struct Ledger {
    pub secrets: Secrets,
    pub budget: Budget,
}

impl Ledger {
    /// One step, and that many bytes.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Gap> {
        self.budget.spend(bytes.saturating_add(STEP))
    }

    /// Pays for a whole search, so that a later one for the same secrets in the same value is bounded too.
    pub fn is_tainted(&mut self, data: &Data) -> Result<bool, Gap> {
        if self.secrets.is_empty() {
            return Ok(false);
        }
        self.budget.spend(data.weight())?;
        let mut result = Ok(false);
        json::each_scalar(&data.shown(), true, &mut |text| {
            if let Ok(tainted) = result {
                result = self.find_secrets(text).map(|found| tainted || !found.is_empty());
            }
        });
        result
    }

    fn find_secrets(&mut self, text: &str) -> Result<Vec<Range<usize>>, Gap> {
        let search = self.secrets.search(text, self.budget.left());
        self.budget.spend(search.work)?;
        Ok(search.found.into_iter().map(|(range, _)| range).collect())
    }

    fn add_secrets(&mut self, data: &Data) -> Result<(), Gap> {
        // Each is kept in about this many encodings.
        self.budget.spend(data.weight().saturating_mul(16))?;
        self.secrets.add_all(&data.shown());
        Ok(())
    }
}

struct Local {
    this: Data,
    key: Data,
    index: usize,
    count: usize,
}

/// Text under construction. It goes on past an unknown part, so that faults in the rest are found beforehand.
#[derive(Default)]
struct Writer {
    text: String,
    later: Option<String>,
    /// Where secrets are that are too short to be found again by themselves.
    short_secrets: Vec<Range<usize>>,
}

impl Writer {
    fn push(&mut self, text: &str, budget: &mut Budget) -> Result<(), Gap> {
        budget.spend(text.len())?;
        fits(self.text.len() + text.len())?;
        self.text.push_str(text);
        Ok(())
    }

    fn skip(&mut self, gap: Gap, budget: &mut Budget) -> Result<(), Gap> {
        let Gap::Later { reference, sketch } = gap else { return Err(gap) };
        self.later.get_or_insert(reference);
        self.push(&sketch, budget)
    }
}

pub struct Evaluator<'a> {
    scope: Scope<'a>,
    ledger: &'a mut Ledger,
    locals: Vec<Local>,
    /// In `readyWhen`, a live value that is not there yet is neither equal nor unequal to anything.
    pub awaits_comparisons: bool,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: Scope<'a>, ledger: &'a mut Ledger) -> Self {
        Self { scope, ledger, locals: Vec::new(), awaits_comparisons: false }
    }

    /// What is awaited or known later becomes a hole. Errors say where in the template they are.
    pub fn value(&mut self, template: &Value) -> Result<Data, Gap> {
        let mut path = Vec::new();
        self.tree(template, &mut path).map_err(|gap| {
            match path.iter().rev().fold(String::new(), |at, key| json::child(&at, key)) {
                pointer if pointer.is_empty() => gap,
                pointer => Gap::Failed(format!("at {pointer}: {gap}")),
            }
        })
    }

    /// For `when` and `readyWhen`. Fails only with an error or with what is known later.
    pub fn condition(&mut self, template: &Value) -> Result<bool, Gap> {
        let Value::String(source) = template else { return Ok(self.value(template)?.is_true()) };
        Ok(match optional(self.string(source))? {
            // Blocks make text, and nobody means that text to be true.
            Data::Text(text) if !super::keeps_type(source) => !matches!(text.trim(), "" | "false"),
            other => other.is_true(),
        })
    }

    /// On an error, `path` is left holding the way to it, innermost first.
    fn tree(&mut self, template: &Value, path: &mut Vec<String>) -> Result<Data, Gap> {
        self.ledger.spend(0)?;
        let data = match template {
            Value::String(source) => with_holes(self.string(source))?,
            Value::Array(templates) => {
                let mut items = Vec::with_capacity(templates.len());
                for (index, template) in templates.iter().enumerate() {
                    let item = self.tree(template, path).inspect_err(|_| path.push(index.to_string()))?;
                    items.extend(Some(item).filter(|item| !is_left_out(template, item)));
                }
                Data::list(items)
            }
            Value::Object(templates) => {
                let (mut entries, mut unknown) = (Entries::new(), None);
                for (source, template) in templates {
                    let entry = self.entry(source, template, &mut entries, path);
                    unknown = unknown.or(entry.inspect_err(|_| path.push(source.clone()))?);
                }
                unknown.unwrap_or_else(|| Data::map(entries))
            }
            scalar => Data::from_json(scalar, Absent::Missing),
        };
        bounded(data)
    }

    /// Returns a hole if the key is unknown, which makes the whole map unknown.
    fn entry(
        &mut self,
        key: &str,
        value: &Value,
        map: &mut Entries,
        path: &mut Vec<String>,
    ) -> Result<Option<Data>, Gap> {
        let key = with_holes(self.string(key).map_err(Gap::opaque))?;
        let Some(value) = Some(self.tree(value, path)?).filter(|data| !is_left_out(value, data)) else {
            return Ok(None);
        };
        if matches!(key, Data::Hole(_)) {
            return Ok(Some(key));
        }
        let key = key.text()?;
        self.ledger.budget.spend(key.len())?;
        match map.insert(key.to_string(), value) {
            Some(_) => Err(format!("the key `{key}` is there twice").into()),
            None => Ok(None),
        }
    }

    fn string(&mut self, source: &str) -> Result<Data, Gap> {
        self.ledger.budget.spend(source.len())?;
        if !is_template(source) {
            return Ok(source.into());
        }
        let template = syntax::compile(source)?;
        if let Some(expr) = template.single() {
            return self.expr(expr);
        }
        let mut writer = Writer::default();
        self.write(&template.nodes, &mut writer)?;
        self.finish(writer)
    }

    fn finish(&mut self, writer: Writer) -> Result<Data, Gap> {
        if let Some(reference) = writer.later {
            return Err(Gap::Later { reference, sketch: writer.text });
        }
        for wider in with_surroundings(&writer.text, writer.short_secrets) {
            self.ledger.add_secrets(&wider.into())?;
        }
        Ok(writer.text.into())
    }

    fn write(&mut self, nodes: &[Node], writer: &mut Writer) -> Result<(), Gap> {
        self.ledger.spend(0)?;
        for node in nodes {
            match node {
                Node::Text(text) => writer.push(text, &mut self.ledger.budget),
                Node::Print(expr) => self.print(expr, writer),
                Node::Block { block, subject, body, otherwise } => self.block(*block, subject, body, otherwise, writer),
            }
            .or_else(|gap| writer.skip(gap, &mut self.ledger.budget))?;
        }
        Ok(())
    }

    fn print(&mut self, expr: &Expr, writer: &mut Writer) -> Result<(), Gap> {
        let data = self.expr(expr)?;
        let text = data.text().map_err(|gap| {
            let remedy = if matches!(data, Data::Null) { "`default`" } else { "`json` or `join`" };
            format!("`{}` cannot be part of text: {gap}; use {remedy}", expr.name())
        })?;
        // A short secret is found only as a word, and letters may be put around this one.
        if self.ledger.secrets.has_short() {
            let (found, start) = (self.ledger.find_secrets(&text)?, writer.text.len());
            let short = found.into_iter().filter(|range| range.len() < LONG);
            writer.short_secrets.extend(short.map(|range| start + range.start..start + range.end));
        }
        writer.push(&text, &mut self.ledger.budget)
    }

    fn block(
        &mut self,
        block: Block,
        subject: &Expr,
        body: &[Node],
        otherwise: &[Node],
        writer: &mut Writer,
    ) -> Result<(), Gap> {
        let subject = self.expr(subject).map_err(Gap::opaque);
        let members = match block {
            Block::If | Block::Unless => {
                let taken = optional(subject)?.is_true() == (block == Block::If);
                return self.write(if taken { body } else { otherwise }, writer);
            }
            Block::With => {
                Some(optional(subject)?).filter(Data::is_true).map(|this| (Data::Null, this)).into_iter().collect()
            }
            Block::Each => subject?.members(&mut self.ledger.budget)?,
        };
        let count = members.len();
        for (index, (key, this)) in members.into_iter().enumerate() {
            self.locals.push(Local { this, key, index, count });
            let written = self.write(body, writer);
            self.locals.pop();
            written?;
        }
        if count == 0 { self.write(otherwise, writer) } else { Ok(()) }
    }

    fn expr(&mut self, expr: &Expr) -> Result<Data, Gap> {
        self.ledger.spend(0)?;
        let result = match expr {
            Expr::Literal(data) => Ok(data.clone()),
            Expr::Path(path) => {
                let (start, used) = (self.scope)(path);
                start.at(&path[used..], &|| expr.name())
            }
            Expr::Local { level, part, path, .. } => {
                let local = &self.locals[*level];
                let start = match part {
                    Part::This => local.this.clone(),
                    Part::Key => local.key.clone(),
                    Part::Index => local.index.into(),
                    Part::First => Data::Bool(local.index == 0),
                    Part::Last => Data::Bool(local.index + 1 == local.count),
                };
                start.at(path, &|| expr.name())
            }
            Expr::Call(helper, arguments) => self.call(helper, arguments),
        };
        // A gap may be long, and may be dropped under `default` or a condition.
        self.ledger.budget.spend(result.as_ref().err().map_or(0, Gap::size))?;
        result
    }

    fn call(&mut self, helper: &Helper, arguments: &[Expr]) -> Result<Data, Gap> {
        let run = match helper.body {
            Body::Form(form) => return self.form(form, arguments),
            Body::Arrange(run) | Body::Select(run) | Body::Compute(run) | Body::Hash(run) | Body::Test(run) => run,
        };
        let values: Vec<_> =
            arguments.iter().map(|argument| with_holes(self.expr(argument))).collect::<Result<_, _>>()?;
        let cost = |data: &Data| match (helper.body, data) {
            // These pay for what they look at inside a list or map.
            (Body::Test(_), Data::List(_) | Data::Map(_)) => 0,
            (Body::Compute(_) | Body::Hash(_), _) => data.weight(),
            _ => data.size().saturating_add(data.count() * STEP / 2),
        };
        values.iter().try_for_each(|value| self.ledger.budget.spend(cost(value)))?;
        let result = run(&Args::new(&values, &mut self.ledger.budget)).map_err(|gap| match gap {
            Gap::Failed(message) if helper.name != "fail" => Gap::Failed(format!("`{}`: {message}", helper.name)),
            other => other,
        });
        let result = bounded(result?)?;
        self.ledger.budget.spend(cost(&result))?;
        if matches!(helper.body, Body::Compute(_) | Body::Hash(_)) && self.ledger.is_tainted(&Data::list(values))? {
            self.ledger.add_secrets(&result)?;
        }
        result.known()
    }

    /// The helpers that choose which arguments to evaluate. The number of arguments has been checked.
    fn form(&mut self, form: Form, arguments: &[Expr]) -> Result<Data, Gap> {
        match form {
            Form::Not => Ok(Data::Bool(!self.test(&arguments[0])?)),
            Form::And | Form::Or => {
                let (decisive, mut unknown) = (form == Form::Or, None);
                for argument in arguments {
                    match self.test(argument) {
                        Ok(truth) if truth == decisive => return Ok(Data::Bool(decisive)),
                        Ok(_) => {}
                        Err(gap @ Gap::Later { .. }) => unknown = unknown.or(Some(gap)),
                        // An earlier argument may yet decide, so that this one is never evaluated.
                        Err(gap) => return Err(unknown.unwrap_or(gap)),
                    }
                }
                unknown.map_or(Ok(Data::Bool(!decisive)), Err)
            }
            Form::Eq | Form::Ne => {
                let mut side = |argument| match self.expr(argument) {
                    Err(gap @ Gap::Waiting(_)) if self.awaits_comparisons => Err(gap),
                    result => optional(result),
                };
                let (left, right) = (side(&arguments[0])?, side(&arguments[1])?);
                self.ledger.spend(left.size().min(right.size()))?;
                Ok(Data::Bool(equal(&left, &right)? == (form == Form::Eq)))
            }
            Form::Ternary => {
                let taken = if self.test(&arguments[0])? { 1 } else { 2 };
                arguments.get(taken).map_or(Ok(Data::Null), |branch| self.expr(branch))
            }
            Form::Default => {
                for argument in &arguments[..arguments.len() - 1] {
                    match optional(self.expr(argument))? {
                        Data::Null => {}
                        found => return Ok(found),
                    }
                }
                self.expr(&arguments[arguments.len() - 1])
            }
            Form::Optional => optional(self.expr(&arguments[0])),
            Form::Required => match self.expr(&arguments[0]) {
                Err(Gap::Missing(..)) | Ok(Data::Null) => Err(self.expr(&arguments[1])?.text()?.into_owned().into()),
                result => result,
            },
            Form::Lookup => {
                let base = self.expr(&arguments[0]).map_err(Gap::opaque)?;
                let keys =
                    arguments[1..].iter().map(|key| Ok(self.expr(key).map_err(Gap::opaque)?.text()?.into_owned()));
                let keys = keys.collect::<Result<Vec<_>, Gap>>()?;
                self.ledger.budget.spend(keys.iter().map(String::len).sum())?;
                base.at(&keys, &|| format!("{}.{}", arguments[0].name(), keys.join(".")))
            }
            Form::Concat => {
                let mut writer = Writer::default();
                for argument in arguments {
                    self.print(argument, &mut writer).or_else(|gap| writer.skip(gap, &mut self.ledger.budget))?;
                }
                self.finish(writer)
            }
        }
    }

    fn test(&mut self, expr: &Expr) -> Result<bool, Gap> {
        Ok(optional(self.expr(expr))?.is_true())
    }
}

/// Under `default` or a condition, what is not there counts as null.
fn optional(result: Result<Data, Gap>) -> Result<Data, Gap> {
    match result {
        Err(Gap::Missing(..) | Gap::Waiting(_)) => Ok(Data::Null),
        other => other.map_err(Gap::opaque),
    }
}

/// An `optional` without a value, or a list or map of nothing else.
fn is_left_out(template: &Value, data: &Data) -> bool {
    match (template, data) {
        (Value::String(source), Data::Null) => syntax::compile(source).is_ok_and(|compiled| {
            matches!(compiled.single(), Some(Expr::Call(Helper { body: Body::Form(Form::Optional), .. }, _)))
        }),
        (Value::Array(templates), Data::List(list)) => !templates.is_empty() && list.items.is_empty(),
        (Value::Object(templates), Data::Map(map)) => !templates.is_empty() && map.items.is_empty(),
        _ => false,
    }
}

fn with_holes(result: Result<Data, Gap>) -> Result<Data, Gap> {
    match result {
        Err(gap @ (Gap::Later { .. } | Gap::Waiting(_))) => Ok(gap.into()),
        other => other,
    }
}

fn bounded(data: Data) -> Result<Data, Gap> {
    if data.depth() > MAX_DEPTH {
        return Err(format!("the value is nested more than {MAX_DEPTH} deep").into());
    }
    fits(data.size()).map(|()| data)
}
