//! From Handlebars' syntax tree to ours, in which helpers and block scopes are resolved.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, PoisonError, RwLock},
};

use handlebars::{
    Path, PathSeg, TemplateErrorReason,
    template::{BlockParam, HelperTemplate, Parameter, TemplateElement},
};

use super::{
    ROOTS, Reference,
    data::{Absent, Data},
    helpers::{self, Helper},
    nesting, references,
};
use crate::suggest;

const MAX_TEMPLATE_BYTES: usize = 256 << 10;
const CACHE_BYTES: usize = 4 << 20;
const BLOCKS: [&str; 4] = ["if", "unless", "each", "with"];

pub struct Template {
    pub nodes: Vec<Node>,
    pub references: Vec<Reference>,
}

pub enum Node {
    Text(String),
    Print(Expr),
    Block { block: Block, subject: Expr, body: Vec<Node>, otherwise: Vec<Node> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    If,
    Unless,
    Each,
    With,
}

pub enum Expr {
    Literal(Data),
    Path(Vec<String>),
    /// Inside the `each` or `with` that is `level` blocks from the outermost.
    Local {
        level: usize,
        part: Part,
        path: Vec<String>,
        written: String,
    },
    Call(&'static Helper, Vec<Expr>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    This,
    Key,
    Index,
    First,
    Last,
}

impl Template {
    pub fn single(&self) -> Option<&Expr> {
        match &self.nodes[..] {
            [Node::Print(expr)] => Some(expr),
            _ => None,
        }
    }

    pub fn literal(&self) -> Option<String> {
        self.nodes.iter().map(|node| if let Node::Text(text) = node { Some(text.as_str()) } else { None }).collect()
    }
}

impl Expr {
    /// A short name for messages.
    pub fn name(&self) -> String {
        match self {
            Self::Literal(data) => data.shown().to_string(),
            Self::Path(path) => path.join("."),
            Self::Local { written, .. } => written.clone(),
            Self::Call(helper, _) => format!("({} …)", helper.name),
        }
    }
}

/// Only catalogs hold templates, and a fleet evaluates the same few over and over.
#[derive(Default)]
struct Cache {
    templates: HashMap<String, Arc<Template>>,
    bytes: usize,
}

static CACHE: LazyLock<RwLock<Cache>> = LazyLock::new(RwLock::default);

pub fn compile(source: &str) -> Result<Arc<Template>, String> {
    if let Some(template) = CACHE.read().unwrap_or_else(PoisonError::into_inner).templates.get(source) {
        return Ok(template.clone());
    }
    let template = Arc::new(parse(source)?);
    let mut cache = CACHE.write().unwrap_or_else(PoisonError::into_inner);
    if cache.bytes > CACHE_BYTES {
        *cache = Cache::default();
    }
    cache.bytes += source.len();
    cache.templates.insert(source.to_owned(), template.clone());
    Ok(template)
}

fn parse(source: &str) -> Result<Template, String> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(format!("a string with expressions may have at most {} KiB", MAX_TEMPLATE_BYTES >> 10));
    }
    nesting::check(source)?;
    let parsed = handlebars::Template::compile(source).map_err(|error| match (error.reason(), error.pos()) {
        (TemplateErrorReason::InvalidSyntax(_), Some((line, column))) => format!(
            "bad syntax at line {line}, column {column} of the string; look for an unclosed `{{{{`, block or quote, \
             or a Go template's `.name` or `|`. Write `\\{{{{` for two plain braces"
        ),
        (reason, _) => format!("bad syntax: {reason}"),
    })?;
    let nodes = Scopes::default().nodes(Some(&parsed))?;
    Ok(Template { references: references::of(&nodes), nodes })
}

/// The block parameters of each enclosing `each` and `with`.
#[derive(Default)]
struct Scopes(Vec<Vec<String>>);

impl Scopes {
    fn nodes(&mut self, template: Option<&handlebars::Template>) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        for element in template.iter().flat_map(|template| &template.elements) {
            match element {
                TemplateElement::RawString(text) if text.is_empty() => {}
                TemplateElement::RawString(text) => nodes.push(Node::Text(text.clone())),
                TemplateElement::Comment(_) => {}
                TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                    nodes.push(Node::Print(self.tag(tag)?));
                }
                TemplateElement::HelperBlock(tag) => nodes.push(self.block(tag)?),
                _ => return Err("partials and decorators are not supported; use `let` or `compose`".into()),
            }
        }
        Ok(nodes)
    }

    fn block(&mut self, tag: &HelperTemplate) -> Result<Node, String> {
        let name = tag.name.as_name().unwrap_or_default();
        let block = match name {
            "if" => Block::If,
            "unless" => Block::Unless,
            "each" => Block::Each,
            "with" => Block::With,
            _ => {
                return Err(format!(
                    "`#{name}` is not one of #if, #unless, #each, #with{}",
                    suggest::hint(name, BLOCKS)
                ));
            }
        };
        let ([subject], true) = (&tag.params[..], tag.hash.is_empty()) else {
            return Err(format!("`#{name}` takes 1 argument; put a helper and its arguments in parentheses"));
        };
        let subject = self.expr(subject)?;
        let names = match &tag.block_param {
            Some(BlockParam::Single(item)) => vec![item],
            Some(BlockParam::Pair((item, key))) => vec![item, key],
            _ => Vec::new(),
        };
        let outer = self.0.len();
        if matches!(block, Block::Each | Block::With) {
            self.0.push(names.into_iter().filter_map(Parameter::as_name).map(String::from).collect());
        }
        let body = self.nodes(tag.template.as_ref())?;
        self.0.truncate(outer);
        Ok(Node::Block { block, subject, body, otherwise: self.nodes(tag.inverse.as_ref())? })
    }

    fn tag(&self, tag: &HelperTemplate) -> Result<Expr, String> {
        let name = tag.name.as_name().unwrap_or_default();
        if tag.params.is_empty() && tag.hash.is_empty() {
            // Inside a block, a bare word is a field of the item, unless it makes an empty list or map.
            let call = helpers::find(name).is_some_and(|helper| self.0.is_empty() || helper.accepts(0).is_ok());
            if !call || self.0.iter().flatten().any(|parameter| parameter == name) {
                return self.expr(&tag.name);
            }
        }
        let helper = helpers::find(name).ok_or_else(|| match name {
            "if" => "`if` is a block, `{{#if …}}`; did you mean `ternary`?".to_owned(),
            "toYaml" | "toJson" => format!(
                "there is no helper `{name}`; a value that is just one expression keeps its lists and maps, and \
                 inside text `json` writes them, which is valid YAML too"
            ),
            _ if BLOCKS.contains(&name) => format!("`{name}` is a block; did you mean `#{name}`?"),
            _ => format!("there is no helper `{name}`{}", suggest::hint(name, super::helper_names())),
        })?;
        let mut arguments = tag.params.iter().map(|param| self.expr(param)).collect::<Result<Vec<_>, _>>()?;
        if !tag.hash.is_empty() && name != "dict" {
            return Err(format!("`{name}` takes no named arguments"));
        }
        let mut named: Vec<_> = tag.hash.iter().collect();
        named.sort_by_key(|(key, _)| *key);
        for (key, value) in named {
            arguments.extend([Expr::Literal(key.as_str().into()), self.expr(value)?]);
        }
        helper.accepts(arguments.len())?;
        Ok(Expr::Call(helper, arguments))
    }

    fn expr(&self, parameter: &Parameter) -> Result<Expr, String> {
        match parameter {
            Parameter::Literal(value) => Ok(Expr::Literal(Data::from_json(value, Absent::Missing))),
            Parameter::Name(name) => self.path(name, vec![name.clone()]),
            Parameter::Path(Path::Relative((segments, written))) => {
                let named =
                    |segment: &PathSeg| if let PathSeg::Named(name) = segment { Some(name.clone()) } else { None };
                self.path(written, segments.iter().filter_map(named).collect())
            }
            Parameter::Path(Path::Local((up, name, written))) => {
                let part = match name.as_str() {
                    "key" => Part::Key,
                    "index" => Part::Index,
                    "first" => Part::First,
                    "last" => Part::Last,
                    _ => return Err(format!("`{written}` is not one of @key, @index, @first, @last")),
                };
                let level =
                    self.0.len().checked_sub(up + 1).ok_or_else(|| format!("`{written}` is outside `#each`"))?;
                Ok(Expr::Local { level, part, path: Vec::new(), written: written.clone() })
            }
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(tag) => self.tag(tag),
                _ => Err("only a helper or a path can stand in parentheses".into()),
            },
            _ => Err("this kind of argument is not supported".into()),
        }
    }

    fn path(&self, written: &str, mut path: Vec<String>) -> Result<Expr, String> {
        let local = |level, part, path| Ok(Expr::Local { level, part, path, written: written.to_owned() });
        let up = (written.len() - written.trim_start_matches("../").len()) / 3;
        let explicit = ["this.", "this/", "./"].iter().any(|start| written[3 * up..].starts_with(start));
        let first = path.first().filter(|_| !explicit);
        if let Some(first) = first.filter(|_| up == 0 && !written.starts_with('@')) {
            for (level, names) in self.0.iter().enumerate().rev() {
                if let Some(position) = names.iter().position(|name| name == first) {
                    return local(level, if position == 0 { Part::This } else { Part::Key }, path.split_off(1));
                }
            }
        }
        // An item may well have a field `action`, so that is a root only before `params`. Likewise for `uses`.
        let is_root = |first: &String| match first.as_str() {
            "action" => path.get(1).is_some_and(|second| second == "params"),
            "uses" => path.get(2).is_some_and(|third| third == "credentials"),
            first => ROOTS.contains(&first),
        };
        let absolute = written.starts_with("@root") || first.is_some_and(is_root);
        match self.0.len().checked_sub(up + 1) {
            Some(level) if !absolute => local(level, Part::This, path),
            _ if path.is_empty() => Err(format!("`{written}` is outside `#each` and `#with`")),
            _ => Ok(Expr::Path(path)),
        }
    }
}
