#!/bin/sh
# container.sh PROGRAMS SOCKETS USER GROUPS ARGS...: the inside of a container, as PID 1 of new
# namespaces. It hides the folders through which processes usually meet, and runs `baton ARGS`.
set -eu
mount -t tmpfs -o mode=755 tmpfs /mnt
mkdir /mnt/bin /mnt/sockets
mount --bind "$1" /mnt/bin
mount --bind "$2" /mnt/sockets
for folder in /dev/shm /tmp /run; do
  mount -t tmpfs tmpfs "$folder"
done
cd /
user=$3 groups=$4
shift 4
exec setpriv --reuid "$user" --regid "$user" --groups "$groups" --no-new-privs \
  --inh-caps -all --bounding-set -all /mnt/bin/baton "$@"
