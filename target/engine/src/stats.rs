//! What reactors count.

/// Four buckets for each doubling, from 1 µs to over a minute.
pub const LATENCY_BUCKETS: usize = 108;
const FIRST_OCTAVE: u32 = 10;

/// Where a command spends its time.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// Moving data to or from the host.
    Fabric,
    /// For a buffer, a limit or a barrier.
    Waiting,
    Disk,
}

/// The commands of one controller on one namespace, or a sum of such.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub others: u64,
    pub errors: u64,
    pub media_errors: u64,
    /// The sampled commands' time, by [`Stage`].
    pub stage_ns: [u64; 3],
    /// The sampled commands, by latency.
    pub latency: Box<[u64; LATENCY_BUCKETS]>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            reads: 0,
            read_bytes: 0,
            writes: 0,
            written_bytes: 0,
            others: 0,
            errors: 0,
            media_errors: 0,
            stage_ns: [0; 3],
            latency: Box::new([0; LATENCY_BUCKETS]),
        }
    }
}

impl Counters {
    pub(crate) fn has_commands(&self) -> bool {
        self.reads + self.writes + self.others + self.errors > 0
    }

    #[inline]
    pub(crate) fn sample(&mut self, stage_ns: [u64; 3]) {
        let total = stage_ns.iter().sum::<u64>().max(1 << FIRST_OCTAVE);
        let octave = total.ilog2();
        let bucket = (octave - FIRST_OCTAVE) as usize * 4 + (total >> (octave - 2) & 3) as usize;
        self.latency[bucket.min(LATENCY_BUCKETS - 1)] += 1;
        self.stage_ns.iter_mut().zip(stage_ns).for_each(|(sum, ns)| *sum += ns);
    }

    /// The latency at which a bucket ends.
    pub fn bucket_limit_ns(bucket: usize) -> u64 {
        (5 + bucket as u64 % 4) << (bucket as u32 / 4 + FIRST_OCTAVE - 2)
    }

    pub fn add(&mut self, other: &Self) {
        self.reads += other.reads;
        self.read_bytes += other.read_bytes;
        self.writes += other.writes;
        self.written_bytes += other.written_bytes;
        self.others += other.others;
        self.errors += other.errors;
        self.media_errors += other.media_errors;
        let ours = self.stage_ns.iter_mut().chain(self.latency.iter_mut());
        ours.zip(other.stage_ns.iter().chain(other.latency.iter())).for_each(|(a, b)| *a += b);
    }
}

/// What one reactor holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub pool_bytes: u64,
    /// Buffers that commands hold. Posted receives are apart.
    pub buffers_in_use: u64,
    pub receives_posted: u64,
    pub queues: u64,
    pub commands: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_lands_in_the_bucket_that_ends_just_above_it() {
        for ns in [1024, 1279, 1280, 99_999, 5_000_000, 30_000_000_000] {
            let mut counters = Counters::default();
            counters.sample([ns, 0, 0]);
            let bucket = counters.latency.iter().position(|&count| count == 1).unwrap();
            let limit = Counters::bucket_limit_ns(bucket);
            assert!(ns < limit && limit <= ns + ns / 4, "{ns} {limit}");
        }
    }
}
