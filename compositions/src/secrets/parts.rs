//! Which parts of a secret would tell something. A URI, a kubeconfig or a configuration file is mostly hosts and
//! keywords, which must stay readable in messages, so such text needs a longer run to count than a password does.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::json;

/// How many characters in a row give away a password or other random text, words, and anything else.
pub const RANDOM_RUN: usize = 8;
const WORDS_RUN: usize = 12;
const OTHER_RUN: usize = 24;

/// Finding all matches of a pattern can take quadratic time, so long text is searched in windows of this size.
const WINDOW: usize = 1024;

fn windows(text: &str, step: usize) -> impl Iterator<Item = &str> {
    let starts = (0..text.len().saturating_sub(WINDOW - step).max(1)).step_by(step);
    starts.map(|start| &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + WINDOW)])
}

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

/// Never secret by themselves: PEM armor, a URI's scheme and user, a host, and a name as long as a slug.
static PUBLIC: LazyLock<Regex> = LazyLock::new(|| {
    fixed(
        r"(?x-u) -----[A-Z0-9\ ]+----- | [a-z][a-z0-9+:]*://(?:[A-Za-z0-9_.-]*:)?
        | \b(?:[a-z0-9-]+\.)+[a-z]+\b(?::[0-9]+)? | \b[a-z0-9]{16,20}\b",
    )
});

/// The password of a URI, and the value of a field with a name such as `password`.
static PASSWORDS: LazyLock<Regex> = LazyLock::new(|| {
    fixed(
        r#"(?x) ://[^\s:/@]*:([^\s@]+)@
        | (?i-u:pass|password|passwd|passphrase|pwd|secret|token|key|auth)["']?
          (?: [\ \t]*[:=][\ \t]* (?:"((?:[^"\\]|\\.)+)" | '([^']+)' | ([^\s&;,"']+)) )
        | (?m:^[\ \t]*[a-z_-]*(?:pass|password|auth)[\ \t]+"?([^\s"]+)"?[\ \t\r]*$)"#,
    )
});

/// Calls `add` with each part, and with how long a run of it must be. A part that is shorter counts only as a whole.
pub fn each(secret: &str, add: &mut dyn FnMut(&str, usize)) {
    let secret = secret.trim();
    let fields = serde_json::from_str::<Value>(secret).ok().filter(|it| it.is_object() || it.is_array());
    if let Some(fields) = fields {
        return json::each_scalar(&fields, false, &mut |field| each(field, add));
    }
    let is_structured = secret.contains('\n') || secret.contains("://");
    if !is_structured && !secret.contains(' ') && !is_host(secret) {
        add(secret, if changes_of_class(secret) >= 2 { RANDOM_RUN } else { WORDS_RUN });
    } else {
        for piece in secret
            .lines()
            .flat_map(|line| windows(line, WINDOW))
            .flat_map(|line| PUBLIC.split(line))
            .filter(|piece| piece.len() >= WORDS_RUN)
        {
            add(piece, if is_structured { OTHER_RUN } else { WORDS_RUN });
        }
        let is_private = |line: &&str| !line.starts_with("-----") && !line.ends_with(':') && !is_host(line);
        for line in secret.lines().map(str::trim).filter(is_private).filter(|line| line.len() < OTHER_RUN) {
            // The last line of a key may be short, but `end` and `true` are everywhere.
            if line.len() >= RANDOM_RUN || changes_of_class(line) >= 2 {
                add(line, OTHER_RUN);
            }
        }
    }
    let words = secret.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/_-".contains(letter));
    words.filter(|word| is_random(word)).for_each(|word| add(word, RANDOM_RUN));
    for found in windows(secret, WINDOW / 2).flat_map(|window| PASSWORDS.captures_iter(window)) {
        found.iter().skip(1).flatten().for_each(|password| add(password.as_str(), RANDOM_RUN));
    }
}

fn is_host(text: &str) -> bool {
    text.contains('.') && PUBLIC.find(text).is_some_and(|found| found.len() == text.len())
}

/// Slugs are random too, but they are short and in lower case.
fn is_random(word: &str) -> bool {
    let is_mixed = word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
    let is_long = word.len() >= OTHER_RUN && word.chars().all(char::is_alphanumeric);
    word.len() >= RANDOM_RUN && (is_mixed || is_long) && changes_of_class(word) >= (word.len() / 4).max(4)
}

/// Between lower case, upper case, digits and symbols. The signs that join words do not count.
fn changes_of_class(text: &str) -> usize {
    let class = |letter: char| (letter.is_lowercase(), letter.is_uppercase(), letter.is_numeric());
    let classes = || text.chars().filter(|letter| !"-_./".contains(*letter)).map(class);
    classes().zip(classes().skip(1)).filter(|(a, b)| a != b).count()
}
