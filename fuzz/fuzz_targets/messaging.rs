#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = brooklet_connectors::kafka::fuzz::fetched(input);
    _ = brooklet_connectors::edgex::fuzz::message(input);
    _ = brooklet_connectors::sparkplug::fuzz::payload(input);
});
