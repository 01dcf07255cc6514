//! What a template reads, found without evaluating it.

use super::{
    data::Data,
    helpers::{Body, Form},
    syntax::{Block, Expr, Node, Part},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reference {
    /// From the root. `*` stands for each item under `#each`, and for a key that is computed.
    pub path: Vec<String>,
    /// Under `default` or a condition.
    pub guarded: bool,
    /// Its text can reach the result: it is not just a condition, comparison, lookup key or hash input.
    pub flows: bool,
    /// Only whether it is there, or what it has items for, matters here. What is read inside is listed apart.
    pub shallow: bool,
}

/// How the place where an expression stands uses its value.
#[derive(Clone, Copy)]
struct Place {
    guarded: bool,
    flows: bool,
    shallow: bool,
}

const CONDITION: Place = Place { guarded: true, flows: false, shallow: true };

pub fn of(nodes: &[Node]) -> Vec<Reference> {
    let mut finder = Finder::default();
    finder.nodes(nodes, Place { guarded: false, flows: true, shallow: false });
    finder.found.dedup();
    finder.found
}

#[derive(Default)]
struct Finder {
    found: Vec<Reference>,
    /// For each enclosing `each` and `with`, the path of `this`, unless it is computed.
    scopes: Vec<Option<Vec<String>>>,
}

impl Finder {
    fn nodes(&mut self, nodes: &[Node], place: Place) {
        let branch = Place { guarded: true, ..place };
        for node in nodes {
            match node {
                Node::Text(_) => {}
                Node::Print(expr) => self.expr(expr, place),
                Node::Block { block: Block::If | Block::Unless, subject, body, otherwise } => {
                    self.expr(subject, CONDITION);
                    self.nodes(body, branch);
                    self.nodes(otherwise, branch);
                }
                Node::Block { block, subject, body, otherwise } => {
                    let inside = if *block == Block::With { branch } else { place };
                    let mut this = self.path(subject);
                    self.expr(
                        subject,
                        if this.is_some() { Place { guarded: inside.guarded, ..CONDITION } } else { inside },
                    );
                    if let Some(path) = this.as_mut().filter(|_| *block == Block::Each) {
                        path.push("*".into());
                    }
                    self.scopes.push(this);
                    self.nodes(body, inside);
                    self.scopes.pop();
                    self.nodes(otherwise, branch);
                }
            }
        }
    }

    fn expr(&mut self, expr: &Expr, place: Place) {
        if let Some(path) = self.path(expr) {
            let Place { guarded, flows, shallow } = place;
            self.found.push(Reference { path, guarded, flows, shallow });
            return self.lookup_keys(expr, place);
        }
        let Expr::Call(helper, arguments) = expr else { return };
        let value = Place { shallow: false, ..place };
        let hidden = Place { flows: false, ..value };
        for (index, argument) in arguments.iter().enumerate() {
            let place = match helper.body {
                Body::Form(Form::And | Form::Or | Form::Not) => CONDITION,
                Body::Form(Form::Ternary) if index == 0 => CONDITION,
                Body::Form(Form::Ternary) => Place { guarded: true, ..value },
                Body::Form(Form::Eq | Form::Ne) => Place { guarded: true, ..hidden },
                Body::Form(Form::Default) if index + 1 < arguments.len() => Place { guarded: true, ..value },
                Body::Select(_) if index == 0 => hidden,
                Body::Form(Form::Required | Form::Optional) if index == 0 => Place { guarded: true, ..value },
                Body::Form(Form::Required) => hidden,
                Body::Form(Form::Lookup) if index > 0 => hidden,
                Body::Test(_) if helper.name == "length" => Place { shallow: true, ..hidden },
                Body::Test(_) | Body::Hash(_) => hidden,
                _ => value,
            };
            self.expr(argument, place);
        }
    }

    fn lookup_keys(&mut self, expr: &Expr, place: Place) {
        if let Expr::Call(_, arguments) = expr
            && let Some((base, keys)) = arguments.split_first()
        {
            self.lookup_keys(base, place);
            keys.iter().for_each(|key| self.expr(key, Place { flows: false, shallow: false, ..place }));
        }
    }

    /// The path that an expression stands for, if it only selects.
    fn path(&self, expr: &Expr) -> Option<Vec<String>> {
        match expr {
            Expr::Path(path) => Some(path.clone()),
            Expr::Local { level, part: Part::This, path, .. } => {
                Some([self.scopes.get(*level)?.as_deref()?, path].concat())
            }
            // A key is text of the map that holds it.
            Expr::Local { level, part: Part::Key, .. } => {
                let this = self.scopes.get(*level)?.as_deref()?;
                this.split_last().filter(|(last, _)| *last == "*").map(|(_, map)| map.to_vec())
            }
            Expr::Call(helper, arguments) if matches!(helper.body, Body::Form(Form::Lookup)) => {
                let (base, keys) = arguments.split_first()?;
                let mut path = self.path(base)?;
                path.extend(keys.iter().map(|key| match key {
                    Expr::Literal(key @ (Data::Text(_) | Data::Number(_))) => {
                        key.text().unwrap_or_default().into_owned()
                    }
                    _ => "*".to_owned(),
                }));
                Some(path)
            }
            _ => None,
        }
    }
}
