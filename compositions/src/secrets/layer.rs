//! Some secrets, with what it takes to find them. Several sets may share a layer.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use foldhash::fast::RandomState;
use serde_json::Value;

use super::{exact::Forms, fragments::Fragments};

#[derive(Default)]
pub(super) struct Layer {
    pub known: HashSet<Arc<str>, RandomState>,
    pub in_order: Vec<Arc<str>>,
    /// Made on first use, since many sets are only passed on.
    forms: OnceLock<Forms>,
    pub inputs: Vec<Arc<Value>>,
    /// Of the first so many in `in_order`. It is filled in on use, since most sets never hide anything.
    fragments: Mutex<(usize, Arc<Fragments>)>,
}

impl Clone for Layer {
    fn clone(&self) -> Self {
        let fragments = Mutex::new(self.fragments.lock().unwrap_or_else(PoisonError::into_inner).clone());
        Self {
            known: self.known.clone(),
            in_order: self.in_order.clone(),
            forms: self.forms.clone(),
            inputs: self.inputs.clone(),
            fragments,
        }
    }
}

impl Layer {
    pub fn add(&mut self, text: &str) {
        let secret = Arc::<str>::from(text);
        self.known.insert(secret.clone());
        self.forms.get_mut().into_iter().for_each(|forms| forms.add(&secret));
        self.in_order.push(secret);
    }

    pub fn forms(&self) -> &Forms {
        self.forms.get_or_init(|| Forms::of(&self.in_order))
    }

    pub fn fragments(&self) -> Arc<Fragments> {
        let (count, fragments) = &mut *self.fragments.lock().unwrap_or_else(PoisonError::into_inner);
        self.in_order[*count..].iter().for_each(|secret| Arc::make_mut(fragments).add(secret));
        *count = self.in_order.len();
        fragments.clone()
    }
}
