#!/usr/bin/env bash
# Install xlmindic into .venv and run the built-in study. Arguments go to `xlmindic study`.
set -euo pipefail
root=$(dirname "$0")/..
"$root/scripts/setup.sh"
exec "$root/.venv/bin/xlmindic" study "$@"
