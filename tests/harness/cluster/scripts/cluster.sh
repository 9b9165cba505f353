# cluster.sh APISERVER_FLAG...: run a cluster in namespaces of its own until stdin closes, then remove every trace.
source "$(dirname "$0")/lib.sh"

clean_up() {
  while read -r dir; do retry 60 find "$dir" -depth -type d -delete || true; done <"$STATE/cgroups"
  rm -rf --one-file-system "$STATE"
}
trap clean_up EXIT
trap '' HUP INT TERM # a signal ends the test run, which closes stdin; dying of it first would skip the cleaning

# When pid 1 of the new PID namespace ends, the kernel ends the rest, and the mounts and links go with them.
(
  trap - HUP INT TERM
  enter_new_cgroups "$(basename "$STATE")" >"$STATE/cgroups"
  echo $BASHPID >"$STATE/pid"
  exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
    bash "$SCRIPTS/control-plane.sh" "$@"
)
