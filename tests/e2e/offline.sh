#!/bin/sh
# Runs a command in a network namespace with only loopback, so that a real client can reach nothing but our mocks.
set -eu
[ "$(id -u)" -eq 0 ] || as_root=--map-root-user
PATH=$PATH:/usr/sbin:/sbin exec unshare --net ${as_root:-} sh -c 'ip link set lo up && exec "$@"' offline "$@"
