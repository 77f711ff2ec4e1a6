// Spins under a method and a function in a module.
mod shop {
    #[inline(never)]
    pub fn grind(rounds: u64) -> u64 {
        (0..rounds).map(std::hint::black_box).sum()
    }

    pub struct Mill;

    impl Mill {
        #[inline(never)]
        pub fn run(&self) {
            while unsafe { super::clock() } < 400_000 {
                std::hint::black_box(grind(std::hint::black_box(100_000)));
            }
        }
    }
}

extern "C" {
    fn clock() -> i64;
}

fn main() {
    shop::Mill.run();
    std::hint::black_box(());
}
