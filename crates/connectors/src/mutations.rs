//! Seeded damage to sound input, for the tests of parsers.

/// Hands `read` damaged copies of `seeds`: 5,000, or as many as `BROOKLET_MUTATIONS` says.
pub fn feed(seeds: &[Vec<u8>], read: fn(&[u8]) -> usize) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("BROOKLET_MUTATIONS").map_or(5000u64, |count| count.parse().unwrap()) {
        let mut input = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..input.len());
            match random.u8(..8) {
                0 | 1 => input[at] = random.u8(..),
                2 | 3 => input[at] = input[random.usize(..input.len())],
                4 => input[at] = [0, 0x7f, 0x80, 0xff][random.usize(..4)],
                5 | 6 => input.insert(at, input[at]),
                _ => input.truncate(at + 1),
            }
        }
        read(&input);
    }
}
