//! Work on many files, shared among the cores.

const MAX_THREADS: usize = 8;
/// Fewer are not worth a thread.
const MIN_SHARE: usize = 64;

/// The results are in the order of `items`.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let shares = map_shares(items, |share| share.iter().map(&work).collect::<Vec<R>>());
    shares.into_iter().flatten().collect()
}

/// Gives each thread a run of `items`. The results are in the order of those runs.
pub(crate) fn map_shares<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let shares = items.chunks(items.len().div_ceil(threads).max(MIN_SHARE));
    std::thread::scope(|scope| {
        let work = &work;
        let running: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
        running.into_iter().map(|thread| thread.join().expect("the work does not panic")).collect()
    })
}
