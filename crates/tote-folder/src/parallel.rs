//! Work on many files, shared among the cores.

const MAX_THREADS: usize = 8;
/// Fewer are not worth a thread.
const MIN_SHARE: usize = 64;

/// The results are in the order of `items`.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    std::thread::scope(|scope| {
        let work = &work;
        let share = |items| scope.spawn(move || <[T]>::iter(items).map(work).collect::<Vec<R>>());
        let shares: Vec<_> =
            items.chunks(items.len().div_ceil(threads).max(MIN_SHARE)).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().expect("reading does not panic")).collect()
    })
}
