#!/bin/sh
[ "$1" != purge ] || rm -rf /var/lib/viplane /etc/viplane/viplane.toml.d/90-tuned.toml \
    /etc/sysctl.d/90-viplane-tuned.conf
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
