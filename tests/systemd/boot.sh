#!/bin/sh
# PID 1 of the test's namespaces: installs deploy/ on private mounts and runs a service manager
# until standard input closes. Prints its own id as seen from outside.
# Usage: boot.sh DEPLOY BATON SYSTEMD SYSTEMCTL SYSUSERS
set -eu
deploy=$1 baton=$2 systemd=$3 systemctl=$4 sysusers=$5

read -r outside_pid _ </proc/self/stat
mount -t proc proc /proc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/systemd/system /run/units /run/extra/baton-.service.d /run/config/baton
mkdir -p /run/bin /run/log /run/empty /run/root/etc

cp -r "$deploy"/systemd/. /run/units
cp "$deploy/baton.env" /run/config/baton
install "$baton" "$deploy/baton-service" "$systemctl" /run/bin
for target in default basic shutdown; do
  printf '[Unit]\nDefaultDependencies=no\n' >"/run/extra/$target.target"
done
printf '[Service]\nStandardOutput=append:/run/log/%%n\n' >/run/extra/baton-.service.d/50-log.conf

cp /etc/passwd /etc/group /run/root/etc
"$sysusers" --root /run/root - <"$deploy/baton.sysusers"
mount --bind /run/root/etc/passwd /etc/passwd
mount --bind /run/root/etc/group /etc/group
mount --bind /run/bin /usr/local/bin
for folder in /dev/shm /tmp /var/tmp; do
  mount -t tmpfs tmpfs "$folder"
done
umount --recursive --lazy /sys/fs/cgroup || true
mount -t cgroup2 cgroup2 /sys/fs/cgroup

# As for PID 1: the notification socket must be open to every user.
umask 0
# With /run as its runtime folder, this manager listens where plain `systemctl` looks.
XDG_RUNTIME_DIR=/run XDG_CONFIG_HOME=/run/config XDG_CACHE_HOME=/run/cache HOME=/run/empty \
  SYSTEMD_UNIT_PATH=/run/units:/run/extra SYSTEMD_GENERATOR_PATH=/run/empty \
  SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/empty \
  "$systemd" --user --log-target=console </dev/null &
echo "$outside_pid"
read -r _ || true
