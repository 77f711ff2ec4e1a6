// A Rust function whose path the symbol tests know.
mod engine {
    #[inline(never)]
    pub fn spin(rounds: u64) -> u64 {
        (0..rounds).map(std::hint::black_box).sum()
    }
}

fn main() {
    std::hint::black_box(engine::spin(std::hint::black_box(10)));
}
