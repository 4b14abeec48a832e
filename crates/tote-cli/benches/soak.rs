//! `cargo bench --bench soak`, with `MOVES` and `SEED` to change it.

fn main() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    println!(
        "{:#?}",
        tote_testkit::soak(env!("CARGO_BIN_EXE_tote"), number("MOVES", 500), number("SEED", 1))
    );
}
