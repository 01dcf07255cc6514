//! Refuses deep nesting before the parser, which recurses without a limit, sees the text.

const MAX_NESTING: usize = 24;

pub fn check(template: &str) -> Result<(), String> {
    // For each open block, how many levels it takes up: every `else if` adds one.
    let mut blocks: Vec<usize> = Vec::new();
    let mut rest = template;
    while let Some((before, tag)) = rest.split_once("{{") {
        if before.ends_with('\\') && !before.ends_with("\\\\") {
            rest = tag.strip_prefix("{{").unwrap_or(tag);
            continue;
        }
        if tag.starts_with("{{") {
            return Err("raw blocks are not supported; write `\\{{` for two braces".into());
        }
        if let Some(comment) = tag.strip_prefix('!') {
            let long = comment.trim_start().strip_prefix("--").and_then(|comment| comment.split_once("--}}"));
            rest = long.or_else(|| comment.split_once("}}")).map_or("", |(_, after)| after);
            continue;
        }
        let start = tag.trim_start().trim_start_matches('~').trim_start();
        if start.starts_with('#') {
            blocks.push(1);
        } else if start.starts_with('/') {
            blocks.pop();
        } else if let Some(levels) = blocks.last_mut().filter(|_| start.starts_with("else") || start.starts_with('^')) {
            *levels += 1;
        }
        rest = skip_tag(tag, blocks.iter().sum())?;
    }
    Ok(())
}

/// Returns what follows the tag.
fn skip_tag(mut rest: &str, outer: usize) -> Result<&str, String> {
    let mut depth = 0;
    loop {
        if outer + depth > MAX_NESTING {
            return Err(format!("the expression is nested more than {MAX_NESTING} deep"));
        }
        let mut chars = rest.chars();
        match chars.next() {
            None => return Ok(""),
            Some('}') if depth == 0 && rest.starts_with("}}") => return Ok(&rest[2..]),
            Some('(' | '{') => depth += 1,
            Some(')' | '}') => depth = depth.saturating_sub(1),
            Some(quote @ ('"' | '\'')) => {
                while let Some(next) = chars.next().filter(|next| *next != quote) {
                    if next == '\\' {
                        chars.next();
                    }
                }
            }
            // A path segment or a flat list: both end at the first `]`.
            Some('[') => {
                let Some(end) = rest.find(']') else { return Err("a `[` is not closed".into()) };
                let flat = !rest[1..end].contains(['"', '\'', '[', '{']);
                if !flat && serde_json::from_str::<Vec<String>>(&rest[..=end]).is_err() {
                    return Err("these square brackets hold too much; use `list` or `lookup`".into());
                }
                chars = rest[end + 1..].chars();
            }
            Some(_) => {}
        }
        rest = chars.as_str();
    }
}
