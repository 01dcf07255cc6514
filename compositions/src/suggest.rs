//! "Did you mean" hints.

/// The candidate that `word` is most likely a slip for, if any is near enough.
pub fn closest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let word = word.to_lowercase();
    let allowed = word.len().div_ceil(3).min(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(word.len()) <= allowed && word.len() <= 100)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate.as_ref().to_owned())
}

/// The end of a message: a question, or nothing.
pub(crate) fn hint<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> String {
    closest(word, candidates).map(|found| format!("; did you mean `{found}`?")).unwrap_or_default()
}

/// A hint for a name that is none of the known ones.
pub fn choices<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    match closest(name, known.iter().copied()) {
        Some(close) => format!("did you mean `{close}`?"),
        None if known.is_empty() => "none is defined".into(),
        None if known.len() > SHOWN => format!("there are `{}` and more", known[..SHOWN].join("`, `")),
        None => format!("there {} `{}`", if known.len() == 1 { "is only" } else { "are" }, known.join("`, `")),
    }
}
