//! Bounds the sockets that HTTP clients keep open between calls.
//!
//! A client's pool has a limit for each host but none in total, and does not report its size. A pool holds about as
//! many sockets as it has had concurrent calls, so the sum of those peaks is bounded instead. A call beyond the budget
//! uses a connection that is closed after it.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a pool keeps a socket that is not used.
pub(super) const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// `K` identifies a pool.
pub(super) struct SocketBudget<K> {
    state: Mutex<State<K>>,
}

struct State<K> {
    pools: HashMap<K, PoolUsage>,
    free_sockets: usize,
}

struct PoolUsage {
    active_calls: usize,
    peak_calls: usize,
    last_peak_at: Instant,
}

/// The right of one call to use a pooled socket.
pub(super) struct SocketPermit<'a, K: Hash + Eq> {
    budget: &'a SocketBudget<K>,
    key: K,
}

impl<K: Hash + Eq + Clone> SocketBudget<K> {
    pub fn new(max_sockets: usize) -> Self {
        Self { state: State { pools: HashMap::new(), free_sockets: max_sockets }.into() }
    }

    pub fn try_acquire(&self, key: K) -> Option<SocketPermit<'_, K>> {
        let state = &mut *self.state.lock();
        if state.pools.get(&key).is_none_or(|pool| pool.active_calls == pool.peak_calls) {
            if state.free_sockets == 0 {
                state.reclaim_expired();
            }
            state.free_sockets = state.free_sockets.checked_sub(1)?;
            let unused = PoolUsage { active_calls: 0, peak_calls: 0, last_peak_at: Instant::now() };
            state.pools.entry(key.clone()).or_insert(unused).peak_calls += 1;
        }
        state.pools.get_mut(&key)?.active_calls += 1;
        Some(SocketPermit { budget: self, key })
    }
}

impl<K> State<K> {
    /// A pool looks for expired sockets once per timeout, so they can stay open for twice that.
    fn reclaim_expired(&mut self) {
        let now = Instant::now();
        self.pools.retain(|_, pool| {
            if now.duration_since(pool.last_peak_at) > 2 * POOL_IDLE_TIMEOUT {
                self.free_sockets += pool.peak_calls - pool.active_calls;
                pool.peak_calls = pool.active_calls;
            }
            pool.peak_calls > 0
        });
    }
}

impl<K: Hash + Eq> Drop for SocketPermit<'_, K> {
    fn drop(&mut self) {
        if let Some(pool) = self.budget.state.lock().pools.get_mut(&self.key) {
            if pool.active_calls == pool.peak_calls {
                pool.last_peak_at = Instant::now();
            }
            pool.active_calls -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_sockets_count_against_other_hosts_but_not_their_own() {
        let budget = SocketBudget::new(2);
        let permits = ["a", "a", "a"].map(|host| budget.try_acquire(host));
        assert_eq!(permits.each_ref().map(Option::is_some), [true, true, false]);
        drop(permits);
        assert_eq!(["b", "a"].map(|host| budget.try_acquire(host).is_some()), [false, true]);
    }
}
