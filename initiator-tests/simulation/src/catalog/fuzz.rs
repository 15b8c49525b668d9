//! Starts the target on a state folder of which one file holds any bytes.

use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use super::mishaps;
use super::recall::Death;
use super::stage::Stage;

const WHILE: Duration = Duration::from_millis(1500);

/// A target that has run, with reservations and a lost store, and the files that it has left.
fn used() -> (Stage, Vec<PathBuf>) {
    let mut stage = Stage::new(Rng::with_seed(0));
    mishaps::furnish(&mut stage);
    stage.start();
    stage.run_for(WHILE);
    stage.serving().inspect(|process| stage.host.register(process, 1));
    let lost = stage.setup.wishes.borrow()[&2].0.clone();
    stage.setup.computer.get().disks.unlink(&lost);
    stage.run_for(WHILE);
    stage.die(Death::Kill);
    let files = stage.setup.computer.get().folder.names.present.keys().cloned().collect();
    (stage, files)
}

/// The first byte chooses the file.
pub fn state_folder(bytes: &[u8]) {
    let [which, contents @ ..] = bytes else { return };
    let (mut stage, files) = used();
    let file = &files[usize::from(*which) % files.len()];
    stage.setup.computer.get().folder.write(file, contents, true).unwrap();
    stage.setup.computer.get().folder.sync(file).unwrap();
    // Such a file may well name other stores and identities.
    stage.setup.namespaces.take();
    stage.start();
    stage.run_for(WHILE);
    stage.finish();
}

pub fn state_folder_seeds() -> Vec<Vec<u8>> {
    let (stage, files) = used();
    let folder = &stage.setup.computer.get().folder;
    let seed = |(which, file): (u8, &PathBuf)| {
        [&[which], folder.read(file).unwrap().trim_ascii_end()].concat()
    };
    (0..).zip(&files).map(seed).collect()
}
