//! Plans and test cases mostly wait for Helm, so several are worked on at once.

use std::{panic::resume_unwind, thread};

/// Helm has a limit of its own on how many of them render.
const AT_ONCE: usize = 16;

/// The results are in the order of the items.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: &(impl Fn(&T) -> R + Sync)) -> impl Iterator<Item = R> {
    items.chunks(AT_ONCE).flat_map(move |some| {
        thread::scope(|scope| {
            let threads: Vec<_> = some.iter().map(|item| scope.spawn(move || work(item))).collect();
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))).collect::<Vec<_>>()
        })
    })
}
