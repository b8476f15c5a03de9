#!/usr/bin/env bash
# Make .venv and install xlmindic into it: scripts/setup.sh [test]. Quick when there is nothing to do.
set -euo pipefail
cd "$(dirname "$0")/.."
extra=${1:-}

if [[ ! -x .venv/bin/pip ]]; then
  for python in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 none; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then break; fi
  done
  if [[ $python == none ]]; then
    echo "error: xlmindic needs Python 3.11 or later. Install it, or name it: PYTHON=/path/to/python $0" >&2
    exit 1
  fi
  "$python" -m venv .venv
fi

installed=.venv/installed-${extra:-base}.toml
if cmp -s pyproject.toml "$installed"; then exit 0; fi
echo "Installing into .venv. The first time takes a few minutes." >&2
if [[ $extra == test ]]; then
  # Asked for first, because on Linux the default build of torch brings 3 GB of CUDA.
  torch=torch==2.13.0
  .venv/bin/pip install -q --no-deps --retries 0 --timeout 10 \
    --index-url https://download.pytorch.org/whl/cpu "$torch" 2>/dev/null || true
  .venv/bin/pip install -q "$torch"
fi
.venv/bin/pip install -q -e ".${extra:+[$extra]}"
cp pyproject.toml "$installed"
