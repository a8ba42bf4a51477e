//! Finds the run whose changes make every commit fail, so that it can be quarantined and the others can go on.
//!
//! The runs of a failed transaction become suspects, and each failure halves how many of them the next may take. A run
//! is blamed only if it fails alone directly after a commit without it has succeeded, which never happens in an outage.

use std::collections::{BTreeMap, HashSet};

use fermata_core::RunKey;

/// How often a run must fail alone.
const MAX_STRIKES: u32 = 3;

/// Errors with these words come from the store's state, though a small commit may succeed where a larger one fails.
const OUTAGE_WORDS: [&str; 5] = ["disk is full", "No space left", "disk I/O", "is locked", "lock timeout"];

/// The quarantined runs: why, and when each may be tried again.
pub(super) type RejectedRuns = parking_lot::Mutex<BTreeMap<RunKey, (String, fermata_time::Moment)>>;

#[derive(Default)]
pub(super) struct Bisection {
    /// Each with the number of times that it has failed alone.
    suspects: BTreeMap<RunKey, u32>,
    /// How many suspects the next transaction may take.
    limit: usize,
    /// Whether the last transaction failed.
    has_failed: bool,
    last_failed_runs: HashSet<RunKey>,
    pub rejected: std::sync::Arc<RejectedRuns>,
}

impl Bisection {
    /// The suspects whose timers and queue entries the next transaction must skip.
    pub fn list_deferred(&self) -> HashSet<RunKey> {
        self.suspects.keys().skip(self.limit).copied().collect()
    }

    /// `runs` are those that the transaction took, and `has_skipped` is whether it left the work of a deferred one.
    pub fn record_success(&mut self, runs: &[RunKey], has_skipped: bool) {
        let suspect_count = self.suspects.len();
        runs.iter().for_each(|run| _ = self.suspects.remove(run));
        if has_skipped && self.suspects.len() == suspect_count {
            // The suspects that it could take have nothing to do.
            (0..self.limit.min(suspect_count)).for_each(|_| _ = self.suspects.pop_first());
        }
        let factor = if self.suspects.len() < suspect_count { 2 } else { 1 };
        (self.limit, self.has_failed) = (self.limit.saturating_mul(factor).max(1), false);
    }

    /// `runs` are those that the transaction took. Returns the run to quarantine, if it has been found.
    pub fn record_failure(&mut self, runs: &[RunKey], has_requests: bool, error: &str) -> Option<RunKey> {
        let follows_success = !std::mem::replace(&mut self.has_failed, true);
        if OUTAGE_WORDS.iter().any(|words| error.contains(words)) {
            self.suspects.clear();
            return None;
        }
        // A single failure is most often a lost connection.
        let earlier_runs = std::mem::replace(&mut self.last_failed_runs, runs.iter().copied().collect());
        if !runs.iter().any(|run| earlier_runs.contains(run) || self.suspects.contains_key(run)) {
            return None;
        }
        runs.iter().for_each(|run| _ = self.suspects.entry(*run).or_default());
        self.limit = runs.len() / 2;
        if let [run] = runs
            && follows_success
            && !has_requests
        {
            let strikes = self.suspects.entry(*run).or_default();
            *strikes += 1;
            if *strikes == MAX_STRIKES {
                self.limit = 1;
                return self.suspects.remove(run).map(|_| *run);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Returns the quarantined runs and the runs that are still due after 200 transactions.
    fn simulate(commit_fails: impl Fn(&[RunKey]) -> bool) -> (Vec<RunKey>, usize) {
        let (mut bisection, mut due, mut quarantined) =
            (Bisection::default(), BTreeSet::from_iter(0..512), Vec::new());
        for _ in 0..200 {
            let deferred = bisection.list_deferred();
            let runs: Vec<_> = due.iter().copied().filter(|run| !deferred.contains(run)).collect();
            if commit_fails(&runs) {
                quarantined.extend(
                    bisection.record_failure(&runs, false, "rejected").inspect(|run| _ = due.remove(run)),
                );
            } else {
                bisection.record_success(&runs, runs.len() < due.len());
                runs.iter().for_each(|run| _ = due.remove(run));
            }
        }
        (quarantined, due.len())
    }

    #[test]
    fn only_the_runs_at_fault_are_quarantined() {
        assert_eq!(simulate(|runs| runs.contains(&7) || runs.contains(&300)), (vec![7, 300], 0));
        assert_eq!(simulate(|runs| runs.len() > 100), (Vec::new(), 0));
        assert_eq!(simulate(|_| true), (Vec::new(), 512));
    }
}
