#!/usr/bin/env bash
# Follow docs/tpu.md from the plan to the report on this machine, with no cloud: docs/rehearsal.md says what is stood in for.
#   scripts/rehearse.sh CONFIG [--faults] [--keep FOLDER]
# It needs Linux with user namespaces, Python 3.12 ($PYTHON, or found) and a data folder ($XLMINDIC_DATA).
# Status 77 says that this machine lacks one of them.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
data=${XLMINDIC_DATA:-$root/../shared/data}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/xlmindic-rehearsal

lacking() {
  echo "error: the rehearsal needs $1" >&2
  exit 77
}

# Only loopback, so that nothing can reach a cloud. Its own mounts and processes, so that none outlives it.
# Bash stays as process 1, to reap the workers' detached jobs.
isolated() {
  unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
    bash -c 'ip link set lo up && "$@"; exit' - "$@"
}

find_python() {
  local python candidates=("${PYTHON:-python3.12}" python3)
  candidates+=("$(pyenv root 2>/dev/null || true)"/versions/3.12*/bin/python "$(uv python find 3.12 2>/dev/null || true)")
  for python in "${candidates[@]}"; do
    "$python" -c 'import sys, pip; assert sys.version_info[:2] == (3, 12); print(sys.executable)' 2>/dev/null && return
  done
  return 1
}

[[ -f ${1:-} ]] || { echo "usage: $0 CONFIG [--faults] [--keep FOLDER]" >&2; exit 2; }
PATH=$PATH:/usr/sbin:/sbin
[[ -d $data/parallel/flores ]] || lacking "a data folder. Name it with XLMINDIC_DATA."
isolated true 2>/dev/null || lacking "Linux's user namespaces, with unshare and ip."
python=$(find_python) || lacking "Python 3.12 with pip. Name it with PYTHON."

# The rehearsal itself runs in the tests' environment, whose torch loads the exported model.
[[ -f $root/.venv/installed-test.toml ]] || "$root/scripts/setup.sh" test

mkdir -p "$cache"
wheels=$cache/wheels-$(cat "$root"/{pyproject.toml,configs/constraints.txt} | sha256sum | cut -c1-12)
fetch() { "$python" -m pip download --quiet --dest "$wheels" --constraint "$root/configs/constraints.txt" "$@"; }
if [[ ! -f $wheels/complete ]]; then
  echo "Fetching the wheels that the TPU gets, into $wheels" >&2
  fetch "${root}[gcs]" uv hatchling editables
  touch "$wheels/complete"
fi
compgen -G "$wheels/libtpu-*" >/dev/null || fetch "jax[tpu]" ||
  echo "warning: libtpu could not be fetched, so the rehearsal leaves out its plan." >&2

isolated env PYTHONPATH="$root/tests" "$root/.venv/bin/python" -m rehearsal \
  --data "$data" --python "$python" --wheels "$wheels" --cache "$cache" "$@"
