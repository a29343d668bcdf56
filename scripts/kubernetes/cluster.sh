# shellcheck shell=bash
# A Kubernetes cluster of one node, with PostgreSQL and a bucket server beside it, for scripts/try-kubernetes.
#
# These functions run as the first process of new network, mount and PID namespaces. All that they start and write
# ends with that process.

readonly node=10.244.0.1 # the node's address, where pods reach the database, the bucket and the driver's targets
readonly run=/run/cluster

# start NAME COMMAND... leaves a server running, with its output in a log of that name.
start() { "${@:2}" >"$run/logs/$1.log" 2>&1 & }

# await WHAT COMMAND... repeats a command until it succeeds.
await() {
	local deadline=$((SECONDS + 240))
	until "${@:2}" >"$run/await.log" 2>&1; do
		((SECONDS < deadline)) || die "gave up waiting for $1: $(cat "$run/await.log")"
		sleep 0.5
	done
}

# shield_host FOLDER makes the host's root, cgroups and sysctls read-only here, and keeps FOLDER in sight.
shield_host() {
	local folder setting
	mount -t tmpfs -o mode=755 tmpfs /run
	mkdir -p "$run"/{logs,sysctl,proc,kept}
	mount --bind "$1" "$run/kept"
	for folder in /tmp /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
	mkdir -p "$1"
	mount --bind -o ro "$run/kept" "$1"
	for folder in / $(findmnt -Rrn -o TARGET /sys); do mount -o remount,bind,ro "$folder"; done

	# The kernel lets a pod with a user namespace mount /proc only if there is one with nothing on top of it.
	mount -t proc proc "$run/proc"
	mount --bind -o ro /proc/sys /proc/sys
	mount --bind "$run/proc/sys/net" /proc/sys/net # these belong to the network namespace
	# The kubelet stops unless it finds or can set these values, so it is shown files that hold them.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		folder=$(mktemp -p "$run/sysctl")
		echo "${setting#*=}" >"$folder"
		mount --bind "$folder" "/proc/sys/${setting%=*}"
	done
	mount --make-rshared /
}

make_network() {
	ip link set lo up
	ip link add pods address 02:00:00:00:00:01 type bridge
	ip address add "$node/24" dev pods
	ip link set pods up
	ip route add 10.96.0.0/24 dev pods # Services, whose addresses kube-proxy rewrites
	mkdir "$run/cni"
	cat >"$run/cni/pods.conflist" <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods",
		 "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24", "gateway": "$node"}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}
	END
}

# start_runtime IMAGE... starts containerd, and gives it the archives.
start_runtime() {
	local image
	# Given no cgroup and told that it is rootless, runc goes on without one. So pods have no limits here.
	install /dev/stdin "$run/runc" <<-'END'
		#!/bin/bash
		if [[ $* =~ " create --bundle "([^ ]+) ]]; then
			file=${BASH_REMATCH[1]}/config.json
			config=$(jq 'del(.linux.cgroupsPath, .linux.resources)' "$file") && echo "$config" >"$file"
		fi
		exec runc --rootless=true "$@"
	END
	cat >"$run/containerd.toml" <<-END
		version = 2
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "cordon.test/pause:1"
		disable_apparmor = true
		restrict_oom_score_adj = true
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "$run/cni"}
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
		options = {BinaryName = "$run/runc"}
	END
	start containerd containerd --config "$run/containerd.toml"
	await containerd ctr version
	for image; do ctr -n k8s.io images import "$image" >/dev/null; done
}

start_api() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >"$run/tokens.csv"
	openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cluster -addext subjectAltName=IP:127.0.0.1 -keyout "$run/api.key" -out "$run/api.crt" 2>/dev/null
	export KUBECONFIG=$run/kubeconfig
	install -m 600 /dev/stdin "$KUBECONFIG" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $run/api.crt}}]
		users: [{name: admin, user: {token: "$token"}}]
		contexts: [{name: test, context: {cluster: test, user: admin, namespace: cordon}}]
		current-context: test
	END
	start etcd etcd --data-dir /var/lib/etcd --log-level warn
	start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address "$node" \
		--tls-cert-file "$run/api.crt" --tls-private-key-file "$run/api.key" --token-auth-file "$run/tokens.csv" --authorization-mode RBAC \
		--service-account-issuer https://cluster.test --service-account-key-file "$run/api.crt" --service-account-signing-key-file "$run/api.key" \
		--service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP
}

start_node() {
	await "the API server" curl -fsS --cacert "$run/api.crt" https://127.0.0.1:6443/readyz
	cat >"$run/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		clusterDNS: [10.96.0.10] # nothing answers there, and nothing asks
		cgroupsPerQOS: false
		enforceNodeAllocatable: []
		evictionHard: {memory.available: 1Mi}
		failSwapOn: false
		imageGCHighThresholdPercent: 100
		localStorageCapacityIsolation: false
		oomScoreAdj: $(</proc/self/oom_score_adj)
		resolvConf: ""
		volumePluginDir: $run/volume-plugins
	END
	start kubelet kubelet --config "$run/kubelet.yaml" --kubeconfig "$KUBECONFIG" --hostname-override node --node-ip "$node"
	start controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --node-monitor-grace-period 10m \
		--controllers deployment,replicaset,endpointslice,serviceaccount,disruption,nodelifecycle,horizontalpodautoscaling
	start scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
	start proxy kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override node --proxy-mode nftables \
		--conntrack-max-per-core 0 --oom-score-adj "$(</proc/self/oom_score_adj)"
}

# start_database PASSWORD
start_database() {
	local as=(setpriv --reuid 54322 --regid 54322 --clear-groups) data=/var/lib/postgres
	install -d -o 54322 "$data"
	# initdb wants its user to have a name.
	{ cat /etc/passwd; echo "database:x:54322:54322::/:/bin/false"; } >"$run/passwd"
	mount --bind "$run/passwd" /etc/passwd
	echo "$1" >"$run/password"
	"${as[@]}" initdb -D "$data" -U cordon --pwfile "$run/password" -A scram-sha-256 -E UTF8 >"$run/logs/initdb.log"
	echo "host all all 10.244.0.0/24 scram-sha-256" >>"$data/pg_hba.conf"
	start postgres "${as[@]}" postgres -D "$data" -h "$node" -c dynamic_shared_memory_type=mmap
}

# start_bucket_server KEY SECRET
start_bucket_server() {
	mkdir /var/lib/bucket
	start bucket env AWS_ACCESS_KEY_ID="$1" AWS_SECRET_ACCESS_KEY="$2" weed mini -dir /var/lib/bucket -ip "$node" \
		-master.telemetry=false -master.volumeSizeLimitMB 64 -webdav=false -admin.ui=false
}
