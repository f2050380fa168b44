#!/usr/bin/env bash
# Builds for other systems, on Linux on x86-64 with rustup and Python. Usage: tests/platforms.sh [check] [musl] [wine]
#   check  compiles the library, the command and both bindings for macOS on Arm, Windows and Linux on Arm
#   musl   builds the command for musl, and tests it
#   wine   builds the command for Windows, and tests it under Wine, with a Python from micromamba
# With no argument it does all three. The conformance cases are run if SHARED has them.
set -euo pipefail
cd "$(dirname "$0")/.."
shared=${SHARED:-../shared}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/platforms
tools=$CARGO_TARGET_DIR/tools

# Zig compiles the C for every target.
if [ ! -x "$tools/bin/cargo-zigbuild" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install -q cargo-zigbuild==0.25.1 ziglang==0.17.1
fi
export PATH=$tools/bin:$PATH CARGO_INCREMENTAL=0

check() {
    # napi's build script looks for this library, which a check never links.
    touch "$tools/libnode.dll"
    export LIBNODE_PATH=$tools
    for target in aarch64-apple-darwin x86_64-pc-windows-gnu aarch64-unknown-linux-gnu; do
        rustup target add "$target"
        cargo-zigbuild clippy --locked --workspace --all-features --target "$target" \
            --config profile.dev.package.rquickjs-sys.opt-level=0 -- -D warnings
    done
}

musl() {
    local target=x86_64-unknown-linux-musl
    rustup target add $target
    cargo-zigbuild zigbuild --locked --target $target
    local toolscript=$CARGO_TARGET_DIR/$target/debug/toolscript
    TZ=Asia/Tokyo "$toolscript" run -e 'new Date(0).getHours()' | grep -x 9
    conformance "$toolscript"
}

wine() {
    local target=x86_64-pc-windows-gnu
    local folder=$CARGO_TARGET_DIR/$target/debug
    rustup target add $target
    cargo-zigbuild zigbuild --locked --target $target
    # Rust's standard library needs this one function, which Wine 8 lacks.
    python -m ziglang cc -target x86_64-windows-gnu -shared -o "$folder/bcryptprimitives.dll" tests/wine/process_prng.c
    [ -d "$tools-windows" ] || micromamba create -y -q -p "$tools-windows" -c conda-forge --platform win-64 python=3.11
    export WINEPREFIX=$CARGO_TARGET_DIR/wine WINEDEBUG=-all
    export WINDOWS_TOOLSCRIPT=$folder/toolscript.exe WINDOWS_PYTHON=$tools-windows/python.exe
    # Without this the server exits between cases, and a program that starts meanwhile fails.
    mkdir -p "$WINEPREFIX"
    wineserver --persistent
    trap 'wineserver --kill' EXIT
    command wine wineboot --init
    python3 -B tests/wine/test_processes.py
    conformance tests/wine/toolscript.py
}

conformance() {
    if [ ! -d "$shared/conformance" ]; then
        echo "skipped: no conformance cases in $shared"
        return
    fi
    python3 -B "$shared/conformance/run.py" "$1"
    python3 -B "$shared/conformance/run.py" "$1" "$shared"/conformance/next/{order,results,retry,servers}.toml
}

[ $# -gt 0 ] || set -- check musl wine
for step; do
    case $step in
    check | musl | wine) $step ;;
    *) echo "$0: unknown step $step" >&2 && exit 2 ;;
    esac
done
