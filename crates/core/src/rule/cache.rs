//! The rules that a thread has lately made from other rules. Making one takes as long as ten decisions.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::Rule;

/// How many each thread keeps: a year of billing days in twenty zones, in about 3 MB.
const MAX_CACHED: usize = 8192;

#[derive(Default)]
struct RuleCache {
    /// By the addresses of what each was made from, and any more that describes it.
    rules: HashMap<Box<[u8]>, CachedRule>,
    /// Room to build a key in.
    key: Vec<u8>,
}

struct CachedRule {
    rule: Rule,
    /// Holding these keeps their addresses from being used again.
    _from: (Rule, Box<dyn Any>),
}

thread_local! {
    static CACHE: RefCell<RuleCache> = RefCell::default();
}

impl Rule {
    /// The rule that `make` gives, which depends only on this one, on `source`, and on what `describe` writes.
    pub(crate) fn cached<S: ?Sized + 'static, E>(
        &self,
        source: &Arc<S>,
        describe: impl FnOnce(&mut Vec<u8>),
        make: impl FnOnce() -> Result<Rule, E>,
    ) -> Result<Rule, E> {
        CACHE.with_borrow_mut(|RuleCache { rules, key }| {
            key.clear();
            key.extend(Arc::as_ptr(source).addr().to_ne_bytes());
            key.extend(Arc::as_ptr(&self.algorithm).addr().to_ne_bytes());
            describe(key);
            if let Some(made) = rules.get(&**key) {
                return Ok(made.rule.clone());
            }
            let made = make()?;
            if rules.len() == MAX_CACHED {
                rules.clear();
            }
            let _from = (self.clone(), Box::new(source.clone()) as _);
            rules.insert(key[..].into(), CachedRule { rule: made.clone(), _from });
            Ok(made)
        })
    }
}
