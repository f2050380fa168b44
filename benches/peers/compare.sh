#!/bin/sh
# Installs the pinned peers and prints the whole comparison as a table. Further flags go to peerbench.
set -eu
here=$(dirname "$0")
hosts=$("$here/install.sh" "$here/target/hosts")
cargo run --release --manifest-path "$here/Cargo.toml" -- --table "$hosts" "$@"
