#!/usr/bin/env bash
# The launcher's part on each TPU worker, where it is scripts/tpu_job.sh. It keeps one detached job, its log and its status.
#   start ID COMMAND...   does nothing while a job runs
#   report READER         the log's lines that READER has not seen, then READER:STATE:ID:PULSE:CODE
#   stop [STATE]          SIGTERM, $GRACE seconds for a checkpoint, then SIGKILL; STATE replaces the exit status
# A STATE is none, running, lost (to a reboot), refused, or an exit status.
set -euo pipefail
cd "$(dirname "$0")/.."
job=$HOME/xlmindic-job
mkdir -p "$job"
touch "$job/log"

# A job holds the lock for as long as it lives, so not even a reboot can leave a false "running".
is_running() { ! flock --shared --nonblock "$job/lock" true; }

start() {
  exec 9>"$job/lock"
  flock --wait 2 9 || return 0
  echo "$1" >"$job/id"
  echo lost >"$job/state"
  rm -f "$job/pid" "$job/verdict" "$job/pulse"
  setsid nohup bash scripts/tpu_job.sh supervise "${@:2}" </dev/null >>"$job/log" 2>&1 &
}

supervise() {
  local status=0 from
  from=$(($(wc -c <"$job/log") + 1))
  export XLMINDIC_PULSE=$job/pulse
  export JAX_PLATFORMS=${JAX_PLATFORMS:-tpu,cpu} # or a missing TPU would mean training on the CPU
  trap : TERM # at shutdown, outlive the study and note how it ended
  # shellcheck disable=SC2016
  bash -c 'echo $$ >"$0" && exec "$@"' "$job/pid" "$@" 9>&- || status=$?
  # Python and JAX's runtime exit with 1 too, but without this line.
  if ((status == 2)) || { ((status == 1)) && grep -aq '^error: ' <(tail -c "+$from" "$job/log"); }; then
    status=refused
  fi
  echo "$status" >"$job/state"
  kill -s KILL -- "-$$" # this job's process group: a child left behind could keep the chips or the memory
}

report() {
  local state lines seen pulse
  # The state is read first, so that a finished job's last lines are never missed.
  if is_running; then state=running; else state=$(cat "$job/verdict" 2>/dev/null || cat "$job/state" 2>/dev/null || echo none); fi
  lines=$(wc -l <"$job/log")
  seen=$(grep . "$job/seen-$1" 2>/dev/null || echo $((lines > 20 ? lines - 20 : 0)))
  awk -v from="$seen" -v to="$lines" -v worker="${HOSTNAME##*-}" \
    'NR > from && NR <= to { print "[" worker "] " $0 }' "$job/log"
  echo "$lines" >"$job/seen-$1" || true # a full disk must not hide the state
  pulse=$({ cat "$job/pulse" 2>/dev/null || true; } | cksum)
  echo "$1:${state:-lost}:$(cat "$job/id" 2>/dev/null || true):${pulse%% *}:$(cat installed 2>/dev/null || true)"
}

stop() {
  if [[ -n ${1:-} ]]; then echo "$1" >"$job/verdict"; fi
  end_with TERM "${GRACE:-300}"
  end_with KILL 30
}

end_with() {
  is_running || return 0
  kill -s "$1" "$(cat "$job/pid")" || true
  flock --shared --wait "$2" "$job/lock" true || true
}

case ${1:-} in
  start) start "${@:2}" ;;
  supervise) supervise "${@:2}" ;;
  report) report "$2" ;;
  stop) stop "${2:-}" ;;
  *) echo "usage: $0 start ID COMMAND... | report READER | stop [STATE]" >&2; exit 2 ;;
esac
