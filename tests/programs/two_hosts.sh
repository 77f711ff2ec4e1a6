#!/bin/sh
# Runs a command on the host 10.9.0.1, beside a host 10.9.0.2. Start it under `unshare --net --uts --mount`.
# Each host has a directory of its own, named after it. The file "remote" takes the place of ssh.
set -e
mkdir near far
mkfifo far-ready far-stays
unshare --net --uts --mount sh -c 'hostname far; mount -t sysfs sysfs /sys; echo > far-ready; read line < far-stays' &
far=$!
trap 'kill $far' EXIT
read line < far-ready
hostname near
mount -t sysfs sysfs /sys # MPI looks there for the interfaces.
ip link set lo up
ip link add wire type veth peer name wire netns $far
ip address add 10.9.0.1/24 dev wire
ip link set wire up
nsenter --target $far --net sh -c 'ip link set lo up; ip address add 10.9.0.2/24 dev wire; ip link set wire up'
for host in $$ $far; do
    until nsenter --target $host --net ip link show wire | grep -q 'state UP'; do sleep 0.05; done
done
cat > remote <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
[ "\$1" = 10.9.0.2 ] && enter="nsenter --target $far --net --uts --mount --wd"
shift
exec \$enter sh -c "\$*"
END
chmod +x remote
"$@"
