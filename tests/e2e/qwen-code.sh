#!/bin/sh
# Drives the real Qwen Code, in both modes, against a scripted model on loopback. Needs Node 22.
set -eu
cd "$(dirname "$0")/../.."
tests/e2e/install.sh
cargo build --all-features --bins --examples
built=${CARGO_TARGET_DIR:-target}/debug
node tests/e2e/qwen-code.mjs "$built/toolscript" "$built/examples/qwen_chat"
