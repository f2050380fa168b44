#!/bin/sh
# Uses toolscript as it is published: installed from its package and from git, and linked by a new crate.
set -eu
repository=$(cd "$(dirname "$0")/../.." && pwd)
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$repository/target}"
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

cargo package --manifest-path "$repository/Cargo.toml" --allow-dirty --no-verify
mkdir "$outside/toolscript"
tar -xmzf "$CARGO_TARGET_DIR"/package/toolscript-*.crate -C "$outside/toolscript" --strip-components 1
cd "$outside"
cargo install --debug --locked --root from-package --path toolscript
cargo install --debug --locked --root from-git --git "file://$repository" toolscript
for installed in from-package from-git; do
    "$installed/bin/toolscript" run toolscript/examples/summary.js --root toolscript | grep 'Rust files'
done

mkdir -p host/src host/examples
cp "$repository/tests/installed/plugin.rs" host/examples/
cp "$repository/tests/installed/host.toml" host/Cargo.toml
cp "$repository/tests/installed/host.rs" host/src/main.rs
cp "$repository/Cargo.lock" host/
cd host
if cargo tree --edges normal --prefix none | grep -E '^(rmcp|axum|hyper|reqwest|clap) '; then
    echo "the core depends on an MCP, HTTP or command-line crate" >&2
    exit 1
fi
for profile in dev release; do
    cargo run --profile "$profile"
    cargo test --bins --profile "$profile"
done
cargo build --example plugin
python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).check())' "$CARGO_TARGET_DIR/debug/examples/libplugin.so"
