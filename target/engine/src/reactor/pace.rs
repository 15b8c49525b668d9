//! Whether a reactor that has run out of work spins for more, or sleeps.
//!
//! It spins only while work keeps coming within the time that it would spin. It is more patient
//! while commands come one at a time, since the host then waits out every wake-up, and while fast
//! disks have them, since those run dry during one.

use crate::limits::{MAX_DISK_SPIN_NS, MAX_PATIENCE_NS, MAX_SPIN_NS, PATIENCE_IN_YIELDS};
use crate::ring::Ring;

/// Short gaps before a reactor becomes patient: more than Keep Alive commands make.
const STEADY_STREAK: u32 = 16;
/// Brief gaps in a row that show that the host does not need this processor.
const BRISK_STREAK: u32 = 256;
/// An answer may still await its acknowledgement when the next command comes.
const LONE_COMMANDS: usize = 2;
/// After spinning has lost it the processor, a reactor is impatient this many times as long.
const PENALTY: u64 = 10;
const MAX_PENALTY_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Pace {
    patience_ns: u64,
    worked_at_ns: u64,
    slept: bool,
    /// The last sleep ended within `MAX_SPIN_NS`.
    quick: bool,
    /// Grows with each gap that patience would cover, and halves with each other one.
    streak: u32,
    impatient_until_ns: u64,
    /// Gaps in a row under `MAX_SPIN_NS`.
    brisk: u32,
    /// The last sleep ended within `MAX_DISK_SPIN_NS`.
    prompt: bool,
    spins_for_disks: bool,
    gave_way_at_ns: u64,
}

impl Pace {
    /// Suits the patience to the speed of this machine.
    pub fn new(ring: &mut impl Ring) -> Self {
        let yields = (0..32).map(|_| {
            let before_ns = ring.now_ns();
            ring.give_way();
            ring.now_ns() - before_ns
        });
        let patience_ns = (yields.min().unwrap_or(0) * PATIENCE_IN_YIELDS).min(MAX_PATIENCE_NS);
        Self { patience_ns, ..Self::default() }
    }

    /// A turn did work, and left this many commands in flight.
    #[inline]
    pub fn worked(&mut self, now_ns: u64, in_flight: usize, awaits_disks: bool) {
        let gap_ns = now_ns - std::mem::replace(&mut self.worked_at_ns, now_ns);
        let slept = std::mem::take(&mut self.slept);
        if slept {
            (self.quick, self.prompt) = (gap_ns < MAX_SPIN_NS, gap_ns < MAX_DISK_SPIN_NS);
        } else if self.spins_for_disks && gap_ns > MAX_DISK_SPIN_NS + MAX_SPIN_NS {
            self.lost_processor(now_ns, gap_ns);
        }
        self.spins_for_disks = awaits_disks
            && in_flight > LONE_COMMANDS
            && self.prompt
            && now_ns >= self.impatient_until_ns;
        self.brisk = if gap_ns < MAX_SPIN_NS { self.brisk.saturating_add(1) } else { 0 };
        // Sleeping lengthens the gaps, so spinning gets a try at longer ones than it would cover.
        let limit_ns = self.patience_ns * if self.is_patient() { 1 } else { 4 };
        if in_flight > LONE_COMMANDS || now_ns < self.impatient_until_ns {
            self.streak = 0;
        } else if gap_ns < limit_ns {
            self.streak = (self.streak + 1).min(4 * STEADY_STREAK);
        } else {
            let was_patient = self.is_patient();
            self.streak /= 2;
            if was_patient && !self.is_patient() && !slept {
                self.lost_processor(now_ns, gap_ns);
            }
        }
    }

    /// All that it waits for is with a library, whose threads may need this processor.
    pub fn stand_back(&mut self) {
        (self.quick, self.streak) = (false, 0);
    }

    /// Another thread had it, and a sleeper would have got it back sooner.
    fn lost_processor(&mut self, now_ns: u64, gap_ns: u64) {
        self.impatient_until_ns = now_ns + (PENALTY * gap_ns).min(MAX_PENALTY_NS);
    }

    #[inline]
    fn is_patient(&self) -> bool {
        self.streak >= STEADY_STREAK
    }

    /// Whether to offer the processor to other threads. That delays whatever comes meanwhile.
    #[inline]
    pub fn gives_way(&mut self, now_ns: u64) -> bool {
        if self.spins_for_disks {
            let due = now_ns - self.worked_at_ns.max(self.gave_way_at_ns) >= MAX_SPIN_NS;
            self.gave_way_at_ns = if due { now_ns } else { self.gave_way_at_ns };
            return due;
        }
        self.is_patient()
            && (self.brisk < BRISK_STREAK || now_ns - self.worked_at_ns >= MAX_SPIN_NS)
    }

    #[inline]
    pub fn spin_ns(&self) -> u64 {
        if self.spins_for_disks {
            return MAX_DISK_SPIN_NS;
        }
        let brief_ns = if self.quick { MAX_SPIN_NS } else { 0 };
        if self.is_patient() { self.patience_ns.max(brief_ns) } else { brief_ns }
    }

    #[inline]
    pub fn has_spun_enough(&self, now_ns: u64) -> bool {
        now_ns - self.worked_at_ns >= self.spin_ns()
    }

    #[inline]
    pub fn fall_asleep(&mut self) {
        self.slept = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE_NS: u64 = 200_000;

    fn pace() -> Pace {
        Pace { patience_ns: PATIENCE_NS, ..Pace::default() }
    }

    /// Offers work after each gap, and returns the shares of gaps slept in and of time spun.
    fn offer(pace: &mut Pace, gaps_ns: &[u64], in_flight: usize) -> (f64, f64) {
        offer_with(pace, gaps_ns, in_flight, false)
    }

    fn offer_with(pace: &mut Pace, gaps_ns: &[u64], in_flight: usize, disks: bool) -> (f64, f64) {
        let (start_ns, mut sleeps, mut spun_ns) = (pace.worked_at_ns, 0, 0);
        for &gap_ns in gaps_ns.iter().cycle().take(10_000) {
            let now_ns = pace.worked_at_ns + gap_ns;
            spun_ns += gap_ns.min(pace.spin_ns());
            if pace.has_spun_enough(now_ns) {
                pace.fall_asleep();
                sleeps += 1;
            }
            pace.worked(now_ns, in_flight, disks);
        }
        (f64::from(sleeps) / 10_000.0, spun_ns as f64 / (pace.worked_at_ns - start_ns) as f64)
    }

    #[test]
    fn a_host_at_depth_one_meets_no_wake_ups() {
        assert!(offer(&mut pace(), &[80_000, 20_000], 1).0 < 0.01);
    }

    #[test]
    fn it_gives_way_except_in_the_brief_gaps_of_a_quick_host() {
        let mut pace = pace();
        offer(&mut pace, &[10_000], 1);
        assert!(!pace.gives_way(pace.worked_at_ns + 10_000));
        assert!(pace.gives_way(pace.worked_at_ns + MAX_SPIN_NS));
        offer(&mut pace, &[80_000, 20_000], 1);
        assert!(pace.gives_way(pace.worked_at_ns));
    }

    #[test]
    fn a_deep_queue_is_spun_for_only_briefly() {
        assert_eq!(offer(&mut pace(), &[80_000], 32), (1.0, 0.0));
        assert!(offer(&mut pace(), &[20_000], 32).0 < 0.01);
    }

    #[test]
    fn a_fast_disk_is_spun_for_and_a_slow_one_is_not() {
        assert!(offer_with(&mut pace(), &[200_000], 32, true).0 < 0.01);
        assert_eq!(offer_with(&mut pace(), &[2_000_000], 32, true), (1.0, 0.0));
    }

    #[test]
    fn a_spin_for_a_disk_gives_way_and_ends_once_another_thread_keeps_the_processor() {
        let mut pace = pace();
        offer_with(&mut pace, &[200_000], 32, true);
        let start_ns = pace.worked_at_ns;
        assert_eq!((1..=200).filter(|us| pace.gives_way(start_ns + us * 1000)).count(), 4);
        pace.worked(start_ns + 3_000_000, 32, true);
        assert_eq!(pace.spin_ns(), 0);
    }

    #[test]
    fn a_library_is_not_spun_for() {
        for in_flight in [1, 32] {
            let mut pace = pace();
            offer(&mut pace, &[20_000], in_flight);
            assert!(pace.spin_ns() > 0);
            pace.stand_back();
            assert_eq!(pace.spin_ns(), 0);
        }
    }

    #[test]
    fn keep_alives_never_make_it_patient() {
        let gaps_ns = [2_500_000_000, 60_000, 60_000, 60_000, 60_000];
        assert_eq!(offer(&mut pace(), &gaps_ns, 1), (1.0, 0.0));
    }

    #[test]
    fn gaps_that_patience_misses_waste_little() {
        for gap_ns in [PATIENCE_NS, 2 * PATIENCE_NS, 5 * PATIENCE_NS] {
            assert!(offer(&mut pace(), &[gap_ns], 1).1 < 0.15, "{gap_ns}");
        }
    }

    #[test]
    fn it_stops_spinning_on_a_processor_that_another_thread_keeps() {
        const SLICE_NS: u64 = 3_000_000;
        let (mut pace, mut now_ns, mut lost_ns) = (pace(), 0, 0);
        for _ in 0..10_000 {
            if pace.is_patient() {
                (now_ns, lost_ns) = (now_ns + SLICE_NS, lost_ns + SLICE_NS);
            } else {
                pace.fall_asleep();
                now_ns += 80_000;
            }
            pace.worked(now_ns, 1, false);
        }
        assert!(lost_ns < now_ns / 10, "{lost_ns} of {now_ns}");
    }
}
