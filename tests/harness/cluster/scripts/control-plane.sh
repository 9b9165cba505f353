# Pid 1 of the cluster's namespaces.
source "$(dirname "$0")/lib.sh"
[[ $$ == 1 ]] || { echo "this changes mounts and networks: start it only through cluster.sh" >&2; exit 1; }

remount_sys
mount -t tmpfs tmpfs /run
: >"$STATE/resolv.conf"; mount --bind "$STATE/resolv.conf" /etc/resolv.conf
mount --bind /dev/null /dev/kmsg

# Only the per-namespace network sysctls stay writable. The six global ones that kubelet insists on
# are plain files that already hold the values it wants.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/${name##*/}"
  mount --bind "/run/${name##*/}" "/proc/sys/$name"
done

# Each volume is a file system of its own, so that a pod sees the size of its claim and not how full this machine is.
for volume in "$STATE"/volumes/*; do mount -t tmpfs -o "size=$VOLUME_BYTES" tmpfs "$volume"; done

# One bridge joins the nodes. There is no default route and no link to the machine's network.
ip link set lo up
ip link add lan address 02:00:00:00:00:01 type bridge
ip addr add "$API/24" dev lan
ip link set lan up
for n in $(seq "$NODES"); do
  ip netns add "node$n"
  ip link add "node$n" type veth peer name eth0 netns "node$n"
  ip link set "node$n" master lan up
  ip route add "10.244.$n.0/24" via "10.200.0.1$n"
done
ip route add "$SERVICES" via 10.200.0.11
touch "$STATE/isolated"

cat >"$STATE/registry.yaml" <<END
version: 0.1
log: {level: warn, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $STATE/registry}}
http: {addr: "$REGISTRY"}
END
cat >"$STATE/Corefile" <<END
cluster.local:53 in-addr.arpa:53 {
  bind $API
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG test
  }
}
END

start() {
  spawn registry docker-registry serve "$STATE/registry.yaml"
  spawn etcd etcd --data-dir "$STATE/etcd" --logger zap --unsafe-no-fsync
  spawn apiserver kube-apiserver "$@" --etcd-servers http://127.0.0.1:2379 --advertise-address "$API" \
    --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
    --kubelet-preferred-address-types InternalIP
  retry 180 kubectl get --raw /readyz
  spawn controller-manager kube-controller-manager --kubeconfig "$PKI/controller-manager.conf" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --service-account-private-key-file "$PKI/sa.key" --root-ca-file "$PKI/ca.crt" \
    --flex-volume-plugin-dir "$STATE/flexvolume"
  spawn scheduler kube-scheduler --kubeconfig "$PKI/scheduler.conf" --leader-elect=false --secure-port 0
  spawn coredns coredns -conf "$STATE/Corefile"
  for n in $(seq "$NODES"); do
    (
      enter_new_cgroups "node$n" >/dev/null
      exec nsenter --net="/run/netns/node$n" unshare --mount --uts --cgroup bash "$SCRIPTS/node.sh" "$n"
    ) >"$LOGS/node$n.log" 2>&1 &
  done
}
start "$@" </dev/null &
cat >/dev/null
