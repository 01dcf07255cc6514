//! Whose a thing is, and what it needs. No I/O.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::{
    digest,
    provider::{Error, Request, Result, State},
};

use super::{link::Rows, spec::Wish};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    /// It was seen to be absent or ours, and is being written. Until that is done it may have no mark.
    pub intent: bool,
    pub made: bool,
    /// Digests of the wish that was last applied, and of what the server showed right afterwards.
    pub wish: String,
    pub settings: String,
    /// The last look found nothing to do, so the next one can wait.
    pub settled: bool,
}

/// A thing of the wanted name on the server.
pub struct Found {
    pub mark: Option<String>,
    pub marking: Marking,
    /// Everything about it that Sutler sets.
    pub settings: Rows,
}

/// When such a thing gets its mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Marking {
    AtCreation,
    Afterwards,
    Never,
}

impl Found {
    pub fn digest(&self) -> String {
        digest::of_json(&json!([self.mark, self.settings]))
    }

    pub fn is_ours(&self, wish: &Wish, memo: &Memo, request: &Request) -> bool {
        if let Some(mark) = &self.mark {
            return *mark == wish.mark;
        }
        // A user may drop and create its own database, which loses the mark. No stranger picks a name with our slug.
        let named_after_us = wish.name.contains(&request.owner);
        memo.intent && self.marking != Marking::AtCreation
            || memo.made && (named_after_us || self.marking == Marking::Never)
    }
}

pub fn judge(found: Option<&Found>, wish: &Wish, memo: &Memo, request: &Request) -> Result<State> {
    let had_data = memo.made && wish.holds_data();
    let title = wish.title();
    Ok(match found {
        None if had_data => State::Lost(format!("{title} has vanished")),
        None if memo.made => State::Drifted(format!("{title} was dropped")),
        None => State::Absent,
        Some(found) if found.is_ours(wish, memo, request) => {
            if memo.intent || memo.wish != wish.digest() {
                State::Outdated
            } else if memo.settings != found.digest() {
                State::Drifted(format!("{title} was changed"))
            } else {
                State::Current
            }
        }
        Some(_) if request.permits.adopt => State::Outdated,
        Some(Found { mark: None, .. }) if had_data => State::Lost(format!("{title} was replaced by another")),
        Some(_) => {
            return Err(Error::permanent(format!("{title} already exists and does not belong to this instance")));
        }
    })
}
