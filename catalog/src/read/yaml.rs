//! Builds nodes from the YAML parser's events. Going through serde would lose their places, the way that a scalar
//! was written, and every fault but the first.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput, Tag};

use super::{
    node::{Body, Node, Spot},
    report::Report,
    scalar,
};
use crate::{
    Fault,
    limits::{CATALOG_BYTES, DEPTH, FILE_BYTES, MIB, NODES},
};

const QUOTE_IT: &str = "put the whole value in quotes, as in \"{{params.size}}\": to YAML, a bare `{` starts a map";

/// What a catalog's files have used of the limits, with aliases expanded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    nodes: usize,
    bytes: usize,
}

/// The documents that are not empty, or `None` if the file cannot be read to its end.
pub(crate) fn parse(name: &str, bytes: &[u8], usage: &mut Usage, report: &mut Report) -> Option<Vec<Node>> {
    if bytes.len() > FILE_BYTES {
        let fault = Fault::of_file(name, format!("a catalog file may hold at most {} MiB", FILE_BYTES / MIB));
        report.push(fault.with_hint("split it into several files"));
        return None;
    }
    let Ok(text) = str::from_utf8(bytes) else {
        report.push(Fault::of_file(name, "this is not UTF-8 text").with_hint("save the file as UTF-8"));
        return None;
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let file = report.add_file(name, &text);
    if let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| line.starts_with("```")) {
        let hint = "remove each line that starts with ```";
        report.fault(Spot { file, line, column: 1 }, "this is a Markdown fence, not YAML", hint);
        return None;
    }
    let mut builder = Builder {
        parser: Parser::new_from_str(&text),
        file,
        anchors: HashMap::new(),
        deepest: 0,
        unquoted: None,
        usage,
        report,
    };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Some(documents),
            (event, span) => documents.extend(
                Some(builder.node(event, span, 0)?).filter(|node| !matches!(node.body, Body::Scalar(Value::Null))),
            ),
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: usize,
    /// Each with what a copy of it costs, and its height.
    anchors: HashMap<usize, (Node, Usage, usize)>,
    deepest: usize,
    /// The line of the last unquoted expression, which may also throw the parser off.
    unquoted: Option<usize>,
    usage: &'a mut Usage,
    report: &'a mut Report,
}

impl<'a> Builder<'a> {
    fn spot(&self, marker: &Marker) -> Spot {
        Spot { file: self.file, line: marker.line(), column: marker.col() + 1 }
    }

    /// The next event that starts or ends a value, or ends the file.
    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        loop {
            match self.parser.next()? {
                Ok(next @ (Event::StreamEnd { .. } | Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) => {
                    return Some(next);
                }
                Ok(next) if next.0.is_node() => return Some(next),
                Ok(_) => {}
                Err(error) if self.unquoted == Some(error.marker().line()) => return None,
                Err(error) => {
                    let spot = self.spot(error.marker());
                    // The parser stumbles only a line or two later.
                    if self.no_break_space(Spot { line: spot.line.saturating_sub(2), ..spot }, spot.line) {
                        return None;
                    }
                    let hint = match self.report.line(spot) {
                        line if line.match_indices("{{").any(|(at, _)| !line[..at].contains(['"', '\''])) => QUOTE_IT,
                        line if line.contains('\t') || error.info().contains("a tab") => "indent with spaces, not tabs",
                        line if line.contains('\u{a0}') => "this line has a no-break space; type a plain one",
                        line if line.matches(": ").count() > 1 && !line.contains(['{', '"']) => {
                            "put a value that holds `: ` in quotes"
                        }
                        _ => "check the indentation, quotes and brackets here and just above",
                    };
                    self.report.fault(spot, format!("this is not valid YAML: {}", error.info()), hint);
                    return None;
                }
            }
        }
    }

    /// Reports one that stands where YAML needs a plain space, from that spot's line to `last`.
    fn no_break_space(&mut self, from: Spot, last: usize) -> bool {
        let found = (from.line..=last).find_map(|line| {
            let text = self.report.line(Spot { line, ..from });
            let before = &text[..text.find('\u{a0}')?];
            let is_syntax = matches!(before.trim(), "" | "-") || (before.ends_with(':') && !before.contains(": "));
            is_syntax.then(|| Spot { line, column: before.chars().count() + 1, ..from })
        });
        found.inspect(|spot| self.report.fault(*spot, "this is a no-break space", "type a plain one")).is_some()
    }

    fn spend(&mut self, cost: Usage, depth: usize, spot: Spot) -> Option<()> {
        self.usage.nodes += cost.nodes;
        self.usage.bytes += cost.bytes;
        self.deepest = self.deepest.max(depth);
        let excess = match *self.usage {
            _ if depth > DEPTH => format!("values may be nested at most {DEPTH} deep"),
            Usage { nodes, .. } if nodes > NODES => format!("a catalog may have at most {NODES} values"),
            Usage { bytes, .. } if bytes > CATALOG_BYTES => format!("a catalog may hold {} MiB", CATALOG_BYTES / MIB),
            _ => return Some(()),
        };
        self.report.fault(spot, excess, "an alias counts as a copy of what it names");
        None
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Option<Node> {
        let spot = self.spot(&span.start);
        if let Some(id) = event.alias_id() {
            return self.alias(id, spot, depth);
        }
        let (anchor, before, deepest) = (event.anchor_id(), *self.usage, std::mem::take(&mut self.deepest));
        self.spend(Usage { nodes: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()) }, depth, spot)?;
        let tag = event.tag().map(|tag: &Tag| tag.core_suffix().ok_or(tag.original()));
        if let Some(Err(tag)) = &tag {
            self.report.fault(
                spot,
                format!("the YAML tag `{tag}` means nothing here"),
                "remove it, or quote the value",
            );
        }
        if let Some((text, ScalarStyle::Plain { .. })) = event.scalar()
            && text.starts_with(['“', '„', '‘'])
            && text.ends_with(['”', '“', '’'])
            && (text.contains("{{") || !text.contains(' '))
        {
            let hint = "type straight quotes, or put the value inside them to keep the curly ones";
            self.report.fault(spot, "curly quotes are not quotes to YAML, and would be part of the value", hint);
        }
        // Such a key and its value would be read as one text.
        if matches!(event.scalar(), Some((text, ScalarStyle::Plain { .. })) if text.contains('\u{a0}'))
            && self.no_break_space(spot, span.end.line())
        {
            return None;
        }
        let body = match (&event, event.scalar()) {
            (_, Some((text, ScalarStyle::Plain { .. }))) if tag != Some(Ok("str")) => scalar::classify(text),
            (_, Some((text, _))) => Body::Scalar(text.into()),
            (Event::SequenceStart { .. }, _) => self.list(depth + 1)?,
            _ => self.map(spot, depth + 1)?,
        };
        let node = Node { body, spot, key_spot: spot, last_line: span.end.line() };
        if let Some(id) = anchor {
            let cost = Usage { nodes: self.usage.nodes - before.nodes, bytes: self.usage.bytes - before.bytes };
            self.anchors.insert(id, (node.clone(), cost, self.deepest - depth));
        }
        self.deepest = self.deepest.max(deepest);
        Some(node)
    }

    fn alias(&mut self, id: usize, spot: Spot, depth: usize) -> Option<Node> {
        let Some(&(_, cost, height)) = self.anchors.get(&id) else {
            self.report.fault(spot, "this alias stands inside the value that it names", "a value cannot hold itself");
            return None;
        };
        self.spend(cost, depth + height, spot)?;
        self.anchors.get(&id).map(|(node, ..)| node.clone())
    }

    fn list(&mut self, depth: usize) -> Option<Body> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Some(Body::List(items)),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, spot: Spot, depth: usize) -> Option<Body> {
        let mut map = BTreeMap::<String, Node>::new();
        let mut merged = Vec::new();
        let mut broken = false;
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let written = event.scalar().map(|(text, _)| text.to_owned());
            let key = self.node(event, span, depth)?;
            let (event, span) = self.next()?;
            let value = Node { key_spot: key.spot, ..self.node(event, span, depth)? };
            match (written.or(key.text().map(String::from)), value) {
                (_, Node { body: Body::List(sources), .. }) if merges => merged.extend(sources),
                (_, source) if merges => merged.push(source),
                (Some(name), value) => {
                    if let Some(first) = map.insert(name.clone(), value) {
                        let is_second_document = key.spot.column == 1 && map.contains_key("apiVersion");
                        let advice = if is_second_document { "put a line `---` between documents" } else { "keep one" };
                        let hint = format!("it is also on line {}; {advice}", first.key_spot.line);
                        self.report.fault(key.spot, format!("the key `{name}` occurs twice"), hint);
                    }
                }
                (None, _) => {
                    broken = true;
                    match key.body {
                        Body::Broken => {}
                        Body::Map(_) => {
                            self.unquoted = Some(spot.line);
                            self.report.fault(spot, "this expression is not in quotes", QUOTE_IT);
                        }
                        _ => self.report.fault(key.spot, "a key must be text", "put it in quotes"),
                    }
                }
            }
        }
        for source in merged {
            match source.body {
                Body::Map(entries) => entries.into_iter().for_each(|(key, node)| _ = map.entry(key).or_insert(node)),
                _ => self.report.fault(source.key_spot, "`<<` merges only maps", "give it the alias of a map"),
            }
        }
        Some(if broken { Body::Broken } else { Body::Map(map) })
    }
}

/// The documents of one file that stands alone.
pub fn documents(name: &str, bytes: &[u8]) -> Result<Vec<Node>, crate::Faults> {
    let mut report = Report::default();
    let documents = parse(name, bytes, &mut Usage::default(), &mut report);
    report.finish().map(|()| documents.unwrap_or_default())
}
