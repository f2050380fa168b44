#!/usr/bin/env bash
# Builds this system's archive, wheel and npm package into target/packages, and runs a script in each.
# It needs Rust, Node and uv. TOOLSCRIPT_PROFILE=dev makes a quick, slow build.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
out=$repository/target/packages
system=$(node -p 'process.platform + "-" + process.arch')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rm -rf "$out"
mkdir -p "$out" "$scratch/toolscript"

(cd bindings/node && npm ci && npm run build && npm pack --silent --pack-destination "$scratch")
for tarball in "$scratch"/*.tgz; do
    mv "$tarball" "$out/$(basename "$tarball" .tgz)-$system.tgz"
done

program=bindings/node/dist/toolscript
[[ $system != win32-* ]] || program=$program.exe
cp "$program" README.md LICENSE-* "$scratch/toolscript"
tar -C "$scratch" -czf "$out/toolscript-$system.tar.gz" toolscript

SETUPTOOLS_RUST_CARGO_PROFILE=${TOOLSCRIPT_PROFILE:-release} uv build --wheel --out-dir "$scratch/wheel" bindings/python
if command -v auditwheel >/dev/null; then
    auditwheel repair --wheel-dir "$out" "$scratch"/wheel/*.whl
else
    cp "$scratch"/wheel/*.whl "$out"
fi

# The timer makes each package wait on its event loop.
script='new Promise(done => setTimeout(done, 20, 6 * 7))'
cd "$scratch"
toolscript/toolscript run -e "$script" | grep 42
uv run --no-project --with "$out"/*.whl python -c \
    "import toolscript; print(toolscript.Runtime().session().exec_sync('$script').text)" | grep 42
echo '{}' >package.json
npm install --ignore-scripts "$out"/*.tgz
node -e "new (require('toolscript').Runtime)().session().exec('$script').then(({ text }) => console.log(text))" | grep 42
