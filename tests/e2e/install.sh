#!/bin/sh
# Installs the pinned peers and linters that the end-to-end checks use. Needs Node 22.
set -eu
npm install --prefix "$(dirname "$0")" --ignore-scripts --no-audit --no-fund --package-lock=false >&2
