//! What the wrappers of librados and librbd promise.

use std::io::ErrorKind;
use std::sync::mpsc;

use ::ceph::{Change, EBLOCKLISTED, Image, Lock, Pool};
use initiator_tests::ceph::Cluster;
use initiator_tests::shell::{PATIENCE, until};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.here(keys_change_only_as_expected);
    suite.here(a_watcher_hears_notices);
    suite.here(a_blocklisted_owner_loses_its_image);
    suite.here(keys_change_in_a_full_cluster);
}

fn pool(cluster: &Cluster) -> Pool {
    Pool::open(&cluster.client(), "rbd").unwrap()
}

fn swap(key: &str, old: &str, new: &str) -> Change {
    let mut change = Change::default();
    change.expect.push((key.into(), old.into()));
    change.set.push((key.into(), new.into()));
    change
}

fn keys_change_only_as_expected() {
    let pool = pool(Cluster::shared());
    assert!(!pool.change_keys("keys", &swap("a", "0", "1")).unwrap());
    assert_eq!(pool.read_keys("keys", "").unwrap_err().kind(), ErrorKind::NotFound);
    assert!(pool.change_keys("keys", &swap("a", "", "1")).unwrap());
    assert!(!pool.change_keys("keys", &swap("a", "", "2")).unwrap());

    let mut many = swap("a", "1", "2");
    many.set.extend((0..2500u32).map(|n| (format!("b/{n}"), n.to_le_bytes().into())));
    assert!(pool.change_keys("keys", &many).unwrap());
    let mut removal = Change::default();
    removal.remove.push("b/7".into());
    assert!(pool.change_keys("keys", &removal).unwrap());
    let keys = pool.read_keys("keys", "b/").unwrap();
    assert_eq!((keys.len(), &keys["b/256"][..]), (2499, &[0, 1, 0, 0][..]));
    assert_eq!(pool.read_keys("keys", "a").unwrap()["a"], b"2");
}

fn a_watcher_hears_notices() {
    let (listener, speaker) = (pool(Cluster::shared()), pool(Cluster::shared()));
    listener.change_keys("notices", &Change::default()).unwrap();
    let (sender, heard) = mpsc::channel();
    let watch = listener.watch("notices", move || sender.send(()).unwrap()).unwrap();
    speaker.notify("notices").unwrap();
    heard.recv_timeout(PATIENCE).unwrap();
    assert!(!watch.is_broken());
    speaker.client().blocklist(listener.client().address()).unwrap();
    until("the watch is broken", || watch.is_broken());
}

fn a_blocklisted_owner_loses_its_image() {
    let (old, new) = (pool(Cluster::shared()), pool(Cluster::shared()));
    Image::create(&old, "contested", 8 << 20).unwrap();
    let [first, second] = [&old, &new].map(|pool| Image::open(pool, "contested").unwrap());
    assert_eq!(Lock::of(&second).owner().unwrap(), None);
    Lock::of(&first).acquire().unwrap();
    first.write(0, &[7; 1024]).unwrap();
    first.write_zeroes(1, 2).unwrap();
    let address = old.client().address();
    assert_eq!(Lock::of(&second).owner().unwrap().unwrap(), address);
    assert!(Lock::of(&second).watchers().unwrap().iter().any(|watcher| watcher == address));
    assert_eq!(Lock::of(&second).acquire().unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);

    new.client().blocklist(address).unwrap();
    new.client().wait_for_latest_map().unwrap();
    Lock::of(&second).take_from(address).unwrap();
    Lock::of(&second).acquire().unwrap();
    assert_eq!(first.write(0, &[8; 4]).unwrap_err().raw_os_error(), Some(EBLOCKLISTED));
    let mut data = [9; 4];
    second.read(0, &mut data).unwrap();
    assert_eq!(data, [7, 0, 0, 7]);
}

fn keys_change_in_a_full_cluster() {
    let cluster = Cluster::start();
    let pool = pool(&cluster);
    cluster.ceph("osd pool set-quota rbd max_bytes 1000000000");
    assert_eq!(pool.room().unwrap().unwrap().bytes, 1_000_000_000);
    Image::create(&pool, "filler", 8 << 20).unwrap();
    Image::open(&pool, "filler").unwrap().write(0, &vec![1; 8 << 20]).unwrap();
    cluster.set_full(true);
    pool.client().wait_for_latest_map().unwrap();
    assert!(pool.change_keys("new", &swap("a", "", "1")).unwrap());
    assert!(!pool.watch("new", || ()).unwrap().is_broken());
    assert_eq!(Image::create(&pool, "more", 1 << 20).unwrap_err().kind(), ErrorKind::StorageFull);
}
