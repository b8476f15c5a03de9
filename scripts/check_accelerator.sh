#!/usr/bin/env bash
# Check this machine's TPU or GPU in ten minutes, and write accelerator.json. It installs nothing.
# It uses $PYTHON, or else the clone's .venv, or else python3. See --help, and docs/accelerators.md.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=python3
if [[ -x $root/.venv/bin/python ]]; then python=$root/.venv/bin/python; fi
exec "${PYTHON:-$python}" "$root/scripts/check_accelerator.py" "$@"
