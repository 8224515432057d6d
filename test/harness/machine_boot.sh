#!/bin/bash
# Process 1 of a guest, once its root is mounted. The kernel's command line sets NODE, NODES and HOST_HOME.
set -e
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs -o mode=755 run /run
mkdir -p /dev/shm /ssd /store /nfs /home/runner
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
modprobe -a virtio_blk virtio_net virtio_console crc32c_generic ext4 fuse
mount -t ext4 /dev/vda /ssd
mount -t ext4 /dev/vdb /store
chmod 666 /dev/fuse
chmod 1777 /ssd
# In the guest's own layer: the build's libraries may be below it.
chmod a+rx "$HOST_HOME"
printf '%s\n' runner:x:1500:1500::/home/runner:/bin/bash _rpc:x:1501:65534::/:/bin/false >>/etc/passwd
printf '%s\n' runner:x:1500: team:x:1600:runner >>/etc/group
chown runner: /home/runner

hostname "node${NODE:?}"
rm -f /etc/hosts /etc/resolv.conf
echo 127.0.0.1 localhost >/etc/hosts
for ((node = 0; node < NODES; node++)); do echo "10.0.0.$((node + 1)) node$node"; done >>/etc/hosts
ip link set lo up
for network in 0 1; do
  ip address add "10.$network.0.$((NODE + 1))/24" dev "eth$network"
  ip link set "eth$network" mtu 9000 up
done
ulimit -Hn 524288
exec python3 -IS "$(dirname "$0")/machine_agent.py"
