#!/usr/bin/env bash
# Make .venv and install xlmindic into it: scripts/setup.sh [test]. Quick when there is nothing to do.
# `scripts/setup.sh pinned` makes .venv-pinned for the tests, with the Python and the versions that a TPU gets.
# `scripts/setup.sh gpu-compiler` adds XLA's compiler for GPUs, for the tests alone.
set -euo pipefail
cd "$(dirname "$0")/.."
extra=${1:-} venv=.venv wanted="3.11 or later" is_wanted='>= (3, 11)' inputs=(pyproject.toml) pins=()
if [[ $extra == gpu-compiler ]]; then
  scripts/setup.sh test
  # Apart from the other packages, so that only its tests load it, and without the libraries that a GPU needs.
  jax=$("$venv/bin/python" -c "from importlib.metadata import version; print(version('jax'))")
  [[ -d $venv/gpu-compiler/jax_cuda12_plugin-$jax.dist-info ]] && exit 0
  rm -rf "$venv/gpu-compiler"
  exec "$venv/bin/pip" install -q --target "$venv/gpu-compiler" "jax-cuda12-plugin==$jax" nvidia-cuda-nvcc-cu12
elif [[ $extra == pinned ]]; then
  extra=test,gcs venv=.venv-pinned wanted=3.12 is_wanted='== (3, 12)'
  inputs+=(configs/constraints.txt) pins=(--constraint configs/constraints.txt)
fi

if [[ ! -x $venv/bin/pip ]]; then
  for python in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 none; do
    if "$python" -c "import sys; sys.exit(not sys.version_info[:2] $is_wanted)" 2>/dev/null; then break; fi
  done
  if [[ $python == none ]]; then
    echo "error: xlmindic needs Python $wanted. Install it, or name it: PYTHON=/path/to/python $0 $*" >&2
    exit 1
  fi
  "$python" -m venv "$venv"
fi

installed=$venv/installed-${extra:-base}.toml
if cat "${inputs[@]}" | cmp -s - "$installed"; then exit 0; fi
echo "Installing into $venv. The first time takes a few minutes." >&2
if [[ $extra == test* ]]; then
  # Asked for first, because on Linux the default build of torch brings 3 GB of CUDA.
  torch=torch==2.13.0
  "$venv/bin/pip" install -q --no-deps --retries 0 --timeout 10 \
    --index-url https://download.pytorch.org/whl/cpu "$torch" 2>/dev/null || true
  "$venv/bin/pip" install -q "$torch"
fi
"$venv/bin/pip" install -q ${pins[@]+"${pins[@]}"} -e ".${extra:+[$extra]}"
if [[ $extra == test* ]]; then
  # Not every platform or index has libtpu. Without an exact version, pip would then try every JAX there is.
  jax=$("$venv/bin/python" -c "from importlib.metadata import version; print(version('jax'))")
  "$venv/bin/pip" install -q ${pins[@]+"${pins[@]}"} "jax[tpu]==$jax" ||
    echo "warning: libtpu could not be installed, so the tests that compile for a TPU will be skipped." >&2
fi
cat "${inputs[@]}" >"$installed"
