#!/bin/sh
# Puts the real Claude Code, Codex and Qwen Code in front of `serve` by way of `init`, with a scripted model and no
# network. Needs Linux and Node 26.
set -eu
[ $# -eq 1 ] || { echo "usage: $0 PATH_TO_TOOLSCRIPT" >&2; exit 2; }
here=$(dirname "$0")
"$here/install.sh"
exec "$here/offline.sh" node "$here/clients.mjs" "$1"
