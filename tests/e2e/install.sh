#!/bin/sh
# Installs the pinned peers and linters that the end-to-end checks use. Needs Node 26.
set -eu
platform=$(node -p 'process.platform + "-" + process.arch')
# The two native clients are named by platform, since their wrapper packages may fetch every platform's binary.
npm install --prefix "$(dirname "$0")" --ignore-scripts --no-audit --no-fund --package-lock=false --no-save \
    "@openai/codex@0.182.0-$platform" \
    "claude-code@npm:@anthropic-ai/claude-code-$platform@2.1.361" >&2
