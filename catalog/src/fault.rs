//! What is wrong with a catalog, and where.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fault {
    /// From the catalog's root. Empty for a fault of the whole catalog.
    pub file: String,
    /// From 1, or 0 for a fault of the whole file.
    pub line: usize,
    pub column: usize,
    pub message: String,
    /// The text of that line.
    pub excerpt: String,
    pub hint: Option<String>,
}

impl Fault {
    pub fn of_file(file: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self { file: file.to_string(), message: message.to_string(), ..Self::default() }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message, excerpt, hint } = self;
        match (file.is_empty(), line) {
            (true, _) => write!(f, "{message}")?,
            (false, 0) => write!(f, "{file}: {message}")?,
            _ => write!(f, "{file}:{line}:{column}: {message}")?,
        }
        if !excerpt.is_empty() {
            // A long line is shown from shortly before the fault.
            let skipped = if *column > 100 { column - 40 } else { 0 };
            let shown: String = excerpt.chars().skip(skipped).take(160).collect();
            write!(f, "\n{line:>5} | {shown}\n      | {:>width$}", "^", width = column - skipped)?;
        }
        hint.iter().try_for_each(|hint| write!(f, "\n      hint: {hint}"))
    }
}

/// Every fault that was found, in the order of files and lines.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Faults(pub Vec<Fault>);

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl FromIterator<Fault> for Faults {
    fn from_iter<I: IntoIterator<Item = Fault>>(faults: I) -> Self {
        let mut faults: Vec<_> = faults.into_iter().collect();
        faults.sort();
        faults.dedup();
        Self(faults)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|fault| write!(f, "{fault}\n\n"))?;
        write!(f, "The catalog has {} fault{}.", self.0.len(), if self.0.len() == 1 { "" } else { "s" })
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Faults {}
