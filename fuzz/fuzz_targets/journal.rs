#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| toolscript::fuzzing::journal(input));
