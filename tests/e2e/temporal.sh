#!/bin/sh
# Tests `toolscript.temporal` on a real development server, with no network but loopback. Needs Linux, and the
# `temporal` command or micromamba to install it.
#
#   temporal.sh [VENV]          the tests, with the package in that environment, or else in a new one
#   temporal.sh VENV COMMAND    another command beside the server, such as the benchmark
set -eu
repository=$(cd "$(dirname "$0")/../.." && pwd)
target=${CARGO_TARGET_DIR:-$repository/target}
venv=${1:-$target/python-package}
export PATH="$target/temporal/bin:$PATH" PYTHONDONTWRITEBYTECODE=1

if [ -z "${TOOLSCRIPT_OFFLINE:-}" ]; then
    command -v temporal >/dev/null || micromamba create -y -q -p "$target/temporal" -c conda-forge temporalio-cli
    if [ $# -gt 0 ]; then shift; else "$repository/bindings/python/install.sh" "$venv"; fi
    TOOLSCRIPT_OFFLINE=1 exec "$repository/tests/e2e/offline.sh" "$0" "$venv" "$@"
fi
shift

# By default the server looks for new tasks 20 times a second, so that each call would wait for 100 ms.
temporal --disable-config-file server start-dev --headless --ip 127.0.0.1 --log-level error \
    --dynamic-config-value history.transferProcessorMaxPollRPS="${POLLS_PER_SECOND:-10000}" >/dev/null &
server=$!
trap 'kill $server' EXIT
export TEMPORAL_ADDRESS=127.0.0.1:7233
until temporal --disable-config-file operator namespace describe --namespace default >/dev/null 2>&1; do
    kill -0 $server
    sleep 0.2
done

export PATH="$(cd "$venv" && pwd)/bin:$PATH"
[ $# -gt 0 ] || set -- timeout 900 pytest -q -p no:cacheprovider "$repository/bindings/python/tests/temporal"
"$@"
