//! Writes constant trees as people write YAML. A serializer would give neither comments nor short maps on one line.

use serde_json::Value;

use super::{
    Note,
    tree::Tree::{self, List, Map, Missing, Scalar},
};

const WIDTH: usize = 120;
const FLOW_WIDTH: usize = 100;

pub(super) fn document<'n>(kind: &str, name: &str, spec: &Tree, notes: impl IntoIterator<Item = &'n Note>) -> String {
    let mut text = String::new();
    for note in notes {
        let mut line = "# REVIEW".to_owned();
        for word in note.to_string().split(|letter: char| letter.is_whitespace() || letter.is_control()) {
            if line.len() + word.len() >= WIDTH {
                text += &(std::mem::replace(&mut line, "#  ".into()) + "\n");
            }
            line = line + " " + word;
        }
        text += &(line + "\n");
    }
    text += &format!("apiVersion: sutler.dev/v1\nkind: {kind}\nmetadata: {{name: {}}}\nspec:", scalar(name, true));
    value(&mut text, spec, 2, false);
    text
}

/// What follows a key's colon or an item's dash.
fn value(out: &mut String, tree: &Tree, indent: usize, in_list: bool) {
    let margin = " ".repeat(indent);
    let used = out.len() - out.rfind('\n').unwrap_or(0);
    let one_line =
        flow(tree).filter(|line| tree.children().is_empty() || (indent > 4 && used + line.len() < FLOW_WIDTH));
    match (tree, one_line) {
        (Scalar(Value::String(text)), _) if suits_a_block(text) => {
            *out += if text.ends_with('\n') { " |\n" } else { " |-\n" };
            text.lines().for_each(|line| *out += &format!("{}{line}\n", if line.is_empty() { "" } else { &margin }));
        }
        (Scalar(Value::String(text)), _) => *out += &format!(" {}\n", scalar(text, false)),
        (_, Some(line)) => *out += &format!(" {line}\n"),
        (List(items, _), _) => {
            out.push('\n');
            for item in items {
                *out += &format!("{margin}-");
                value(out, item, indent + 2, true);
            }
        }
        _ => {
            for (index, (key, item)) in tree.entries().iter().enumerate() {
                *out += &match index {
                    0 if in_list => " ".to_owned(),
                    0 => format!("\n{margin}"),
                    _ => margin.clone(),
                };
                *out += &format!("{}:", scalar(key, false));
                value(out, item, indent + 2, false);
            }
        }
    }
}

/// Only for a scalar, or a few of them.
fn flow(tree: &Tree) -> Option<String> {
    let plain = |tree: &Tree| match tree {
        Scalar(Value::String(text)) => (!text.contains('\n')).then(|| scalar(text, true)),
        Scalar(value) => Some(value.to_string()),
        _ => None,
    };
    Some(match tree {
        Missing => "{}".into(),
        List(items, _) => format!("[{}]", items.iter().map(plain).collect::<Option<Vec<_>>>()?.join(", ")),
        Map(entries, _) if entries.len() <= 3 => {
            let entry = |(key, value): &(String, Tree)| Some(format!("{}: {}", scalar(key, true), plain(value)?));
            format!("{{{}}}", entries.iter().map(entry).collect::<Option<Vec<_>>>()?.join(", "))
        }
        other => plain(other)?,
    })
}

fn is_unusual(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn suits_a_block(text: &str) -> bool {
    text.trim_end().contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.lines().all(|line| line.is_empty() || !line.trim().is_empty())
        && !text.contains(|letter| letter != '\n' && is_unusual(letter))
}

fn scalar(text: &str, in_flow: bool) -> String {
    const WORDS: [&str; 12] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "infinity", "nan"];
    let signs = if in_flow { " -_./" } else { " -_./:,()=@+*'" };
    let is_quantity = text.starts_with(|first: char| first.is_ascii_digit()) && text.ends_with(['i', 'm', 'h', 's']);
    let is_plain =
        (text.starts_with(|first: char| first.is_ascii_alphabetic()) || text.starts_with("./") || is_quantity)
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
            && !text.ends_with([' ', ':'])
            && !text.contains(": ")
            && !WORDS.contains(&text.to_lowercase().as_str());
    if is_plain {
        text.to_owned()
    } else if text.contains(['"', '\\']) && !text.contains(is_unusual) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        let escape =
            |letter| if is_unusual(letter) { format!("\\u{:04x}", letter as u32) } else { String::from(letter) };
        Value::from(text).to_string().chars().map(escape).collect()
    }
}
