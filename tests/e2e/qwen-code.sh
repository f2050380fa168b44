#!/bin/sh
# Drives the real Qwen Code, in both modes, against a scripted model on loopback. Needs Linux and Node 26.
set -eu
cd "$(dirname "$0")/../.."
tests/e2e/install.sh
cargo build --all-features --bins --examples
built=${CARGO_TARGET_DIR:-target}/debug
tests/e2e/offline.sh node tests/e2e/qwen-code.mjs "$built/toolscript" "$built/examples/qwen_chat"
