#!/busybox sh
# The guest's first process. It loads the modules, makes the host's files its root and starts the
# agent. The kernel's command line gives $agent, the name of the agent's file in hexadecimal escapes.
set -e
for module in /modules/*; do
	[ ! -f "$module" ] || /busybox insmod "$module" || echo "cannot load $module"
done

options=trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose
/busybox mount -t 9p -o $options root /host || {
	echo "cannot mount the host's files: the kernel needs virtio_pci, 9pnet_virtio and 9p"
	exit 1
}
/busybox mount -t tmpfs -o mode=755 run /host/run
/busybox mkdir /host/run/agent
/busybox mount -t 9p -o $options agent /host/run/agent
/busybox mount -t proc proc /host/proc
/busybox mount -t devtmpfs dev /host/dev

# A shell stays as process 1, to reap orphans.
export SOFTRDMA_LAB_AGENT=1
exec /busybox switch_root /host /bin/sh -c '"$0"; exit' "/run/agent/$(/busybox printf "$agent")"
