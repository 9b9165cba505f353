# node.sh N: one node, in network, mount, UTS and cgroup namespaces of its own.
source "$(dirname "$0")/lib.sh"
grep -qz control-plane.sh /proc/1/cmdline || { echo "start this only through cluster.sh" >&2; exit 1; }

n=$1 NODE=$STATE/node$1 IP=10.200.0.1$1
hostname "node$n"
remount_sys
mkdir -p "$NODE"/{lib,log,cni,containerd}
mount -t tmpfs tmpfs "$NODE/containerd" # images are many small files, slow to write to a disk and to delete
mount -t tmpfs tmpfs /run # kubelet, the shims and CNI have fixed paths under these three
mount --bind "$NODE/lib" /var/lib
mount --bind "$NODE/log" /var/log
mount --make-rshared /

ip link set lo up
ip addr add "$IP/24" dev eth0
ip link set eth0 up
ip route add "$SERVICES" dev eth0
for other in $(seq "$NODES"); do
  [[ $other == "$n" ]] || ip route add "10.244.$other.0/24" via "10.200.0.1$other"
done
sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

cat >"$NODE/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
END
cat >"$NODE/containerd.toml" <<END
version = 2
root = "$NODE/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
  address = "$NODE/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REGISTRY/pause:test"
  restrict_oom_score_adj = true # without CAP_SYS_RESOURCE, no pod starts otherwise
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$CNI_PLUGINS"
  conf_dir = "$NODE/cni"
[plugins."io.containerd.grpc.v1.cri".registry.mirrors]
  "$REGISTRY" = { endpoint = ["http://$REGISTRY"] }
  "docker.io" = { endpoint = ["http://$REGISTRY"] }
END
cat >"$NODE/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$NODE/containerd.sock
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
clusterDNS: [$API]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: $NODE/flexvolume
imageGCHighThresholdPercent: 100 # how full this machine's disk is must not matter
evictionHard: {memory.available: 100Mi}
END
cat >"$NODE/proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $PKI/proxy.conf}
mode: iptables
clusterCIDR: 10.244.0.0/16
oomScoreAdj: 0
conntrack: {maxPerCore: 0}
END
spawn "node$n-containerd" containerd --config "$NODE/containerd.toml"
retry 120 ctr --address "$NODE/containerd.sock" version
spawn "node$n-kubelet" kubelet --config "$NODE/kubelet.yaml" --kubeconfig "$PKI/node$n.conf" \
  --node-ip "$IP" --node-labels "topology.kubernetes.io/zone=zone$n"
spawn "node$n-proxy" kube-proxy --config "$NODE/proxy.yaml"
wait
