//! What happens, in which order, for one seed.

use std::time::Duration;

use fastrand::Rng;

use super::checkup::check_up;
use super::mishaps;
use super::stage::Stage;
use super::tally::Tally;

const ROUNDS: u32 = 120;

/// Runs one seed, and panics if a promise is broken.
pub fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let mut stage = Stage::new(rng.fork());
    mishaps::furnish(&mut stage);
    check_up(&mut stage);
    // Each run has its own few kinds of trouble, so that those go deep and are not all masked.
    let kinds = mishaps::choose(&mut rng);
    for _ in 0..ROUNDS {
        mishaps::use_namespaces(&mut stage);
        let most_steps = 1 << rng.u32(..7);
        stage.run_steps(rng.u32(..most_steps));
        rng.choice(&kinds).expect("there are some")(&mut stage);
        match rng.u32(..8) {
            0..4 => stage.run_steps(rng.u32(..60)),
            4..7 => stage.run_for(Duration::from_millis(rng.u64(..200))),
            _ => stage.run_for(Duration::from_millis(rng.u64(..4000))),
        }
        if !stage.is_running() && rng.bool() {
            stage.start();
        }
        if rng.u32(..80) == 0 {
            check_up(&mut stage);
        }
    }
    check_up(&mut stage);
    stage.finish()
}
