//! Each way in which safe code could race, or change bytes under a reference, is refused.

use std::panic::{AssertUnwindSafe, catch_unwind};

use memory::{Confined, Memory, Span};

const START: Span = Span { offset: 0, length: 4 };

fn panics(act: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(act)).is_err()
}

#[test]
fn threads_that_share_a_mapping_never_see_half_of_a_write() {
    let memory = Memory::new(1 << 16).unwrap();
    let churn = |value| {
        let mut seen = vec![0; 1 << 16];
        for _ in 0..200 {
            memory.write(0, &[value; 1 << 16]);
            memory.read(0, &mut seen);
            assert!(seen.iter().all(|&byte| byte == seen[0]));
        }
    };
    std::thread::scope(|scope| [1, 2].map(|value| drop(scope.spawn(move || churn(value)))));
}

#[test]
fn another_thread_is_kept_out_for_as_long_as_it_is_confined() {
    let memory = Memory::new(4096).unwrap();
    let elsewhere = || std::thread::scope(|scope| scope.spawn(|| memory.write(0, &[7])).join());
    let confined = Confined::new(memory.clone());
    assert!(elsewhere().is_err());
    assert!(panics(|| drop(Confined::new(memory.clone()))));
    assert_eq!(confined.read::<u8>(0), 0);
    drop(confined);
    assert!(elsewhere().is_ok());
}

#[test]
fn a_clone_cannot_reach_bytes_under_a_reference() {
    let memory = Memory::new(4096).unwrap();
    let mut confined = Confined::new(memory.clone());
    let shared = confined.bytes(START);
    assert!(panics(|| memory.write(0, &[1])));
    drop(shared);
    let exclusive = confined.bytes_mut(START);
    assert!(panics(|| memory.read(0, &mut [0])));
    drop(exclusive);
    memory.write(0, &[1, 2, 3, 4]);
    assert_eq!(*confined.bytes(START), [1, 2, 3, 4]);
}

#[test]
fn nothing_reaches_past_the_end() {
    let memory = Memory::new(4096).unwrap();
    let (mut confined, past) = (Confined::new(memory.clone()), Span { offset: 4093, length: 4 });
    assert!(panics(|| memory.write(u32::MAX, &[1])));
    assert!(panics(|| drop(confined.bytes(past))));
    assert!(panics(|| _ = confined.read::<u32>(past.offset)));
    assert!(panics(|| confined.copy(START, past.offset)));
    assert!(panics(|| confined.write(past.offset, &[0; 4])));
}
