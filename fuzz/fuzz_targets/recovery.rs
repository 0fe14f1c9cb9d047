#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = brooklet_store::fuzz::play(input);
});
