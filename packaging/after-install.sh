#!/bin/sh
# Neither enables nor starts it. One that is running hands over to the new binary.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart viplane.service || true
fi
