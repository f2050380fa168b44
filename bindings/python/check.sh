#!/bin/sh
# Installs the package in each documented way, outside the checkout, and tests the installed wheel.
set -eu
package=$(cd "$(dirname "$0")" && pwd)
repository=$(cd "$package/../.." && pwd)
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$repository/target}"
export SETUPTOOLS_RUST_CARGO_PROFILE=dev PYTHONDONTWRITEBYTECODE=1 PIP_DISABLE_PIP_VERSION_CHECK=1
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"

python3 -m venv bare
for source in "$package" "git+file://$repository#subdirectory=bindings/python"; do
    bare/bin/pip install -q "$source"
    bare/bin/python -c 'import toolscript; print(toolscript.Runtime().session().exec_sync("6 * 7").text)' | grep 42
    bare/bin/toolscript run -e '6 * 7' | grep 42
    bare/bin/pip uninstall -qy toolscript
done

full=$CARGO_TARGET_DIR/python-package
"$package/install.sh" "$full"
"$full/bin/pytest" -q -p no:cacheprovider "$package/tests" --ignore "$package/tests/temporal"
"$full/bin/python" "$package/benches/soak.py"
cd "$package"
"$full/bin/mypy" --cache-dir "$CARGO_TARGET_DIR/mypy" python benches examples
