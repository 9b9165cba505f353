# Shared by the scripts that make the test cluster. sandbox.py sets STATE, LOGS, NODES, API, SERVICES and the rest.
set -euo pipefail
SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# retry SECONDS COMMAND...: poll until the command succeeds.
retry() {
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "timed out: $*" >&2; return 1; }
    sleep 0.3
  done
}

# spawn NAME COMMAND...: run in the background with a log.
spawn() { local name=$1; shift; "$@" </dev/null >"$LOGS/$name.log" 2>&1 & }

# enter_new_cgroups NAME: make a child of this process's cgroup in every hierarchy, move into it and print
# its directories. Being a child, it stays under the caller's own limits.
enter_new_cgroups() {
  local controllers path parent dir
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    parent=/sys/fs/cgroup/${controllers:-unified}${path%/}
    dir=$parent/$1
    mkdir "$dir"
    echo "$dir"
    case ,$controllers, in
      *,cpuset,*) cat "$parent/cpuset.cpus" >"$dir/cpuset.cpus"; cat "$parent/cpuset.mems" >"$dir/cpuset.mems" ;;
      *,cpu,*) echo 8192 >"$dir/cpu.shares" ;; # by default, dozens of processes would share the weight of one
    esac
    echo 0 >"$dir/cgroup.procs"
  done <<<"$(cat /proc/self/cgroup)"
}

# In new mount, network and cgroup namespaces: a read-only /sys that shows only our own cgroups.
remount_sys() {
  local controllers dir
  umount -l /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    dir=${controllers#name=}; dir=/sys/fs/cgroup/${dir:-unified}
    mkdir "$dir"
    case $controllers in
      '') mount -t cgroup2 cgroup2 "$dir" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
    esac
  done <<<"$(cat /proc/self/cgroup)"
}
