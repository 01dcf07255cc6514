//! Reading the pages, and the rules that hold for all of them.

use std::{fs, ops::Deref, path::Path};

use proc_macro2::{TokenStream, TokenTree};
use sutler_tests::repo_root;
use walkdir::WalkDir;

pub fn read(path: impl AsRef<Path>) -> String {
    let path = repo_root().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// As paths from the root of the checkout.
fn files(folder: &str, ending: &str) -> Vec<String> {
    let root = repo_root();
    let entries = WalkDir::new(root.join(folder)).sort_by_file_name().into_iter().map(Result::unwrap);
    let paths = entries.map(|entry| entry.path().strip_prefix(&root).unwrap().display().to_string());
    paths.filter(|path| path.ends_with(ending)).collect()
}

fn pages() -> Vec<String> {
    [vec!["README.md".to_owned()], files("docs", ".md")].concat()
}

struct Block {
    line: usize,
    language: String,
    text: String,
}

#[derive(Default)]
struct Page {
    blocks: Vec<Block>,
    prose: Vec<String>,
}

impl Page {
    fn at(path: impl AsRef<Path>) -> Self {
        let (text, mut page) = (read(path), Self::default());
        let mut lines = text.lines().zip(1..);
        while let Some((text, line)) = lines.next() {
            let Some((margin, language)) = text.split_once("```").filter(|(margin, _)| margin.trim().is_empty()) else {
                page.prose.push(text.to_owned());
                continue;
            };
            let inside = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != "```");
            let text = inside.map(|text| format!("{}\n", text.strip_prefix(margin).unwrap_or(text))).collect();
            page.blocks.push(Block { line, language: language.to_owned(), text });
        }
        page
    }

    /// Code spans are left out, as they may hold what looks like a link.
    fn links(&self) -> Vec<String> {
        let text: String = self.prose.join("\n").split('`').step_by(2).collect();
        text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap().to_owned()).collect()
    }

    /// As GitHub makes them.
    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.iter().filter(|line| line.starts_with('#'));
        headings.map(|line| line.trim_start_matches('#').trim().to_lowercase()).any(|heading| {
            heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-") == anchor
        })
    }
}

/// The text of a code block.
pub struct Example(String);

/// The one block of a page that holds these words. A call claims the block, if both arguments are plain literals.
#[track_caller]
pub fn example(page: &str, words: &str) -> Example {
    let mut blocks = Page::at(page).blocks;
    blocks.retain(|block| block.language != "text" && block.text.contains(words));
    assert_eq!(blocks.len(), 1, "one block of {page} must hold `{words}`");
    Example(blocks.remove(0).text)
}

impl Example {
    #[track_caller]
    pub fn fill(self, placeholder: &str, value: impl AsRef<str>) -> Self {
        assert!(self.contains(placeholder), "`{placeholder}` is not in\n{}", self.0);
        Self(self.replace(placeholder, value.as_ref()))
    }

    /// For commands between which something has to happen.
    #[track_caller]
    pub fn steps<const N: usize>(&self) -> [Self; N] {
        let lines: Vec<_> = self.lines().map(|line| Self(line.to_owned())).collect();
        lines.try_into().unwrap_or_else(|_| panic!("{N} lines are run of\n{}", self.0))
    }

    pub fn indented(&self, depth: usize) -> String {
        self.lines().map(|line| format!("{:depth$}{line}\n", "")).collect()
    }
}

impl Deref for Example {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

/// The page and the words of each call of `example`. Comments and strings hold no tokens, so they claim nothing.
fn claims_in(source: TokenStream) -> Vec<[String; 2]> {
    let mut claims = Vec::new();
    let mut is_call = false;
    for token in source {
        if let TokenTree::Group(group) = &token {
            match &group.stream().into_iter().collect::<Vec<_>>()[..] {
                [TokenTree::Literal(page), _, TokenTree::Literal(words), ..] if is_call => {
                    claims.push([page, words].map(|literal| literal.to_string().trim_matches('"').to_owned()));
                }
                _ => claims.extend(claims_in(group.stream())),
            }
        }
        is_call = matches!(&token, TokenTree::Ident(name) if name == "example");
    }
    claims
}

#[test]
fn only_a_real_call_claims_a_block() {
    let source = r##"
        /// example("a.md", "doc comment")
        fn test() {
            // example("a.md", "line comment");
            /* example("a.md", "block comment"); */
            let text = r#"example("a.md", "string")"#;
            other_example("a.md", "other function");
            assert!(example("a.md", "redis://real").is_empty());
        }"##;
    assert_eq!(claims_in(source.parse().unwrap()), [["a.md", "redis://real"]]);
}

#[test]
fn every_code_block_is_claimed_by_a_test() {
    let sources = files("tests/e2e", ".rs").into_iter().map(|path| read(path).parse().unwrap());
    let claims: Vec<_> = sources.flat_map(claims_in).collect();
    let mut faults = Vec::new();
    for path in pages() {
        let page = Page::at(&path);
        for block in page.blocks.iter().filter(|block| block.language != "text") {
            if block.language.is_empty() {
                faults.push(format!("{path}:{}: name the block's language, or `text` for output", block.line));
            } else if !claims.iter().any(|claim| claim[0] == path && block.text.contains(&claim[1])) {
                faults.push(format!("{path}:{}: no test runs this block", block.line));
            }
        }
        let indented = page.prose.windows(2).filter(|pair| pair[0].is_empty() && pair[1].starts_with("    "));
        let indented = indented.filter(|pair| !pair[1].contains("./dev bench ["));
        faults.extend(indented.map(|pair| format!("{path}: put this in a fenced block: {}", pair[1].trim())));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in [pages(), files("tests/cluster", ".md")].concat() {
        let from = repo_root().join(&page);
        for link in Page::at(&page).links().into_iter().filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { from.clone() } else { from.parent().unwrap().join(path) };
            if !target.exists() || !(anchor.is_empty() || Page::at(target).has_anchor(anchor)) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

#[test]
fn the_readme_links_to_every_page() {
    let links = Page::at("README.md").links();
    let mut missing = files("docs", ".md");
    missing.retain(|page| !links.contains(page));
    assert!(missing.is_empty(), "{missing:?}");
}
