#!/bin/sh
[ "$1" != purge ] || rm -rf /var/lib/viplane
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
