//! Counts work, in bytes handled, so that no input can make a walk slow or large. The count depends on nothing but
//! the input, so every replica gives the same answer.

use std::{collections::HashMap, sync::Arc};

use super::{data::Gap, pattern::Pattern};

/// What one step of evaluation costs, or handling one item.
pub const STEP: usize = 64;
const MAX_WORK: usize = 128 << 20;

#[derive(Clone, Default)]
pub struct Budget {
    spent: usize,
    /// Each is paid for once.
    patterns: HashMap<String, Arc<Pattern>>,
}

impl Budget {
    /// Call it before the work, where its amount can be told.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Gap> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > MAX_WORK {
            return Err(Gap::Failed(
                "the expressions take too much work; look for nested loops over long lists".into(),
            ));
        }
        Ok(())
    }

    pub fn left(&self) -> usize {
        MAX_WORK.saturating_sub(self.spent)
    }

    pub fn pattern(&mut self, source: &str) -> Result<Arc<Pattern>, Gap> {
        self.spend(STEP + source.len())?;
        if let Some(pattern) = self.patterns.get(source) {
            return Ok(pattern.clone());
        }
        let pattern = Pattern::compile(source, self)?;
        self.patterns.insert(source.to_owned(), pattern.clone());
        Ok(pattern)
    }
}
