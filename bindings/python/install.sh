#!/bin/sh
# Installs a debug wheel of the package, its extras and the test tools in the virtual environment at $1.
set -eu
package=$(cd "$(dirname "$0")" && pwd)
export SETUPTOOLS_RUST_CARGO_PROFILE=dev PIP_DISABLE_PIP_VERSION_CHECK=1
wheels=$(mktemp -d)
trap 'rm -rf "$wheels"' EXIT

python3 -m venv "$1"
"$1/bin/pip" install -q -r "$package/requirements-dev.txt"
"$1/bin/pip" wheel -q --no-deps --wheel-dir "$wheels" "$package"
"$1/bin/pip" uninstall -qy toolscript
"$1/bin/pip" install -q "$(echo "$wheels"/toolscript-*.whl)[langchain,pydantic-ai,temporal]"
