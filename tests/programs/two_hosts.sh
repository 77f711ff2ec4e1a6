#!/bin/sh
# Runs a command on the host 10.9.0.1, beside a host 10.9.0.2. Start it under `unshare --net --uts --mount`.
# Each host has a directory of its own, named after it. The file "remote" takes the place of ssh:
# as with that, what it starts on the far host is no descendant of the command.
set -e
mkdir near far
mkfifo far-ready far-command far-done
unshare --net --uts --mount sh -c 'hostname far; mount -t sysfs sysfs /sys; echo > far-ready
    while read -r command < far-command; do sh -c "$command"; echo $? > far-done; done' &
far=$!
trap 'kill $far; : <> far-done' EXIT # The launcher may end before "remote" has had its answer.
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
host=\$1
shift
[ "\$host" = 10.9.0.2 ] || exec sh -c "\$*"
printf '%s\n' "\$*" > "$PWD/far-command"
read status < "$PWD/far-done"
exit \$status
END
chmod +x remote
"$@"
