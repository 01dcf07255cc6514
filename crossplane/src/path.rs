//! Crossplane's field paths.

const MAX_INDEX: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    Index(usize),
    Each,
}

impl Step {
    pub fn text(&self) -> String {
        match self {
            Self::Key(key) => key.clone(),
            Self::Index(index) => index.to_string(),
            Self::Each => "*".into(),
        }
    }
}

pub(super) fn parse(path: &str) -> Result<Vec<Step>, String> {
    let invalid = || format!("`{path}` is not a valid field path");
    let (mut steps, mut rest) = (Vec::new(), path);
    while !rest.is_empty() {
        if let Some(inner) = rest.strip_prefix('[') {
            let (inner, after) = inner.split_once(']').ok_or_else(invalid)?;
            steps.push(match inner.parse() {
                _ if inner.is_empty() || inner.contains('[') => return Err(invalid()),
                _ if inner == "*" => Step::Each,
                Ok(index) if index > MAX_INDEX => return Err(format!("an index may be at most {MAX_INDEX}")),
                Ok(index) => Step::Index(index),
                Err(_) => Step::Key(inner.trim_matches(['\'', '"']).into()),
            });
            rest = after;
        } else {
            let field = rest.strip_prefix('.').filter(|_| !steps.is_empty()).unwrap_or(rest);
            let (key, after) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
            if key.is_empty() || key.contains(']') {
                return Err(invalid());
            }
            steps.push(if key == "*" { Step::Each } else { Step::Key(key.trim_matches(['\'', '"']).into()) });
            rest = after;
        }
    }
    if steps.is_empty() || steps.len() > sutler_catalog::limits::DEPTH / 2 { Err(invalid()) } else { Ok(steps) }
}

pub(super) fn keys<K: AsRef<str>>(keys: impl IntoIterator<Item = K>) -> Vec<Step> {
    keys.into_iter().map(|key| Step::Key(key.as_ref().into())).collect()
}

pub(super) fn texts(path: &[Step]) -> Vec<String> {
    path.iter().map(Step::text).collect()
}

/// For matching against slice patterns.
pub(super) fn words(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

/// One is the other, or lies inside it.
pub(super) fn overlap(left: &[Step], right: &[Step]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right || *left == Step::Each)
}
