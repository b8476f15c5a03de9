#!/usr/bin/env bash
# Run a command beside a real Slurm of one node, which ends with it: scripts/with_slurm.sh COMMAND...
# It needs Debian's slurm-wlm and munge. With slurmdbd and mariadb-server, it has accounts and limits too.
# The exit status is 77 if Slurm cannot start.
set -euo pipefail
export PATH=$PATH:/usr/sbin

lacking() {
  echo "error: Slurm cannot start here: $*" >&2
  exit 77
}

if [[ -z ${XLMINDIC_ISOLATED:-} ]]; then
  for program in slurmctld slurmd sbatch munged mungekey unshare ip; do
    command -v "$program" >/dev/null || lacking "$program is not installed (apt-get install slurm-wlm munge iproute2)."
  done
  # Only loopback, so that no other machine is asked or can ask. Its own processes, so that none outlives it.
  isolated=(unshare --net --uts --mount --pid --fork --kill-child --mount-proc)
  ((EUID == 0)) || isolated+=(--map-root-user)
  "${isolated[@]}" true 2>/dev/null || lacking "it needs Linux's namespaces."
  XLMINDIC_ISOLATED=1 exec "${isolated[@]}" bash "$0" "$@"
fi

ip link set lo up
# The resolver ignores a family of addresses of which the machine has only 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
# Slurm counts these as GPUs, and a job finds none.
printf 'Name=gpu File=/dev/%s\n' null zero >"$home/gres.conf"
mkdir "$home/state" "$home/spool"

start_accounting() {
  command -v slurmdbd >/dev/null && command -v mariadbd >/dev/null || return 0
  cat >>"$SLURM_CONF" <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$home/munge.socket
AccountingStorageEnforce=limits,qos
CONF
  (umask 077 && cat >"$home/slurmdbd.conf") <<CONF
AuthInfo=socket=$home/munge.socket
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
PidFile=$home/slurmdbd.pid
LogFile=$home/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
CONF
  mariadb-install-db --no-defaults --user=root --datadir="$home/db" --skip-test-db
  mariadbd --no-defaults --user=root --datadir="$home/db" --socket="$home/db.socket" --skip-grant-tables \
    --bind-address=127.0.0.1 --innodb-flush-log-at-trx-commit=0 &
  slurmdbd
  for _ in {1..60}; do sacctmgr --immediate add cluster loopback && break || sleep 1; done
  export XLMINDIC_ACCOUNTING=1
}

{
  mungekey --create --keyfile="$home/munge.key" &&
    munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
      --pid-file="$home/munge.pid" --log-file="$home/munge.log" --seed-file="$home/munge.seed" &&
    start_accounting && slurmctld && slurmd -N localhost && timeout 60 srun true
} >"$home/start.log" 2>&1 || lacking "$(tail -qn 2 "$home/start.log" "$home"/slurm*d.log | tr '\n' ' ')"
"$@"
