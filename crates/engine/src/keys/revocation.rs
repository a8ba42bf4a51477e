//! The tokens of one key that were revoked by signing out. They are stored in the key's document.

use std::collections::BTreeSet;

use fermata_core::json::{Value, json};
use fermata_time::Moment;

/// Maximum number of tokens that are listed one by one for a key.
const MAX_REVOKED_TOKENS: usize = 1_000;

/// Identifies a token among those of its key. The signature covers both fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TokenId {
    pub expires: Moment,
    pub nonce: u64,
}

#[derive(Debug, Default)]
pub(super) struct RevokedTokens {
    ids: BTreeSet<TokenId>,
    /// The latest expiry that was evicted from `ids`. Every token up to it counts as revoked, so eviction needs no
    /// clock and never makes a token valid again.
    evicted_through: Option<Moment>,
}

impl RevokedTokens {
    pub fn from_json(value: &Value) -> Self {
        let to_moment = |value: &Value| value.as_i64().map(Moment::from_epoch_ms);
        let to_id = |pair: &Value| Some(TokenId { expires: to_moment(&pair[0])?, nonce: pair[1].as_u64()? });
        let ids = value["ids"].as_array().into_iter().flatten().filter_map(to_id).collect();
        Self { ids, evicted_through: to_moment(&value["evictedThrough"]) }
    }

    pub fn to_json(&self) -> Value {
        let ids: Vec<_> = self.ids.iter().map(|id| (id.expires, id.nonce)).collect();
        json!({ "ids": ids, "evictedThrough": self.evicted_through })
    }

    pub fn contains(&self, id: TokenId) -> bool {
        Some(id.expires) <= self.evicted_through || self.ids.contains(&id)
    }

    pub fn insert(&mut self, id: TokenId) {
        self.ids.insert(id);
        if self.ids.len() > MAX_REVOKED_TOKENS {
            self.evicted_through =
                self.evicted_through.max(self.ids.pop_first().map(|oldest| oldest.expires));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_evicted_token_stays_revoked() {
        let make_id =
            |index: u64| TokenId { expires: Moment::from_epoch_ms(index as i64), nonce: u64::MAX - index };
        let mut revoked = RevokedTokens::default();
        (0..1_500).for_each(|index| revoked.insert(make_id(index)));
        let revoked = RevokedTokens::from_json(&revoked.to_json());
        assert_eq!(revoked.ids.len(), MAX_REVOKED_TOKENS);
        assert!((0..1_500).all(|index| revoked.contains(make_id(index))));
        assert!(!revoked.contains(TokenId { nonce: 0, ..make_id(1_499) }));
    }
}
