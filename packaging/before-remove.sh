#!/bin/sh
# dpkg says "remove", and rpm how many versions will be left.
case $1 in remove | 0) ;; *) exit 0 ;; esac
rm -f /etc/systemd/system/multi-user.target.wants/viplane.service
if [ -d /run/systemd/system ]; then
    systemctl stop viplane.service || true
    viplane detach && rm -rf /run/viplane
fi
exit 0
