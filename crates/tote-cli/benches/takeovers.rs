//! `cargo bench --bench takeovers`, with `TAKEOVERS`, `SEED` and `PROGRAM` to change it.

/// A takeover is mostly waiting, so several pairs of machines share the count.
const PAIRS: u64 = 4;

fn main() {
    let number =
        |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (each, seed) = (number("TAKEOVERS", 200).div_ceil(PAIRS), number("SEED", 1));
    let program = &std::env::var("PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_tote").into());
    std::thread::scope(|scope| {
        for pair in 0..PAIRS {
            scope.spawn(move || {
                println!("{:?}", tote_testkit::takeovers(program, each, seed + pair))
            });
        }
    });
}
