#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| saltward_fuzz::datagram(input));
