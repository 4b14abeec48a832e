//! `cargo bench --bench takeovers`, with `TAKEOVERS` and `SEED` to change it.

/// A takeover is mostly waiting, so several pairs of machines share the count.
const PAIRS: u64 = 4;

fn main() {
    let number =
        |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (each, seed) = (number("TAKEOVERS", 200).div_ceil(PAIRS), number("SEED", 1));
    std::thread::scope(|scope| {
        for pair in 0..PAIRS {
            scope.spawn(move || {
                println!(
                    "{:?}",
                    tote_testkit::takeovers(env!("CARGO_BIN_EXE_tote"), each, seed + pair)
                )
            });
        }
    });
}
