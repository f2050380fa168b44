#!/usr/bin/env bash
# Fuzzes each target, or those that are named, starting from the project's own samples. It needs cargo-fuzz.
# SECONDS_EACH is the time for a target, ten minutes by default.
set -euo pipefail
cd "$(dirname "$0")"

seed() {
    local corpus=corpus/$1
    mkdir -p "$corpus"
    case $1 in
    journal) cp ../tests/fixtures/{journal-2.jsonl,checkpoint-1.json} "$corpus" ;;
    config) cp ../tests/fixtures/init/* "$corpus" ;;
    source) cp ../examples/summary.js ../js/{console,crypto,media}.js ../bindings/node/src/call.ts "$corpus" ;;
    schema | message) split -l 1 "seeds/$1.jsonl" "$corpus/seed-" ;;
    esac
}

[ $# -gt 0 ] || set -- $(cargo fuzz list)
for target; do
    seed "$target"
    cargo fuzz run --sanitizer none --codegen-units 16 "$target" -- -max_total_time="${SECONDS_EACH:-600}" -timeout=20
done
