groups:
  - name: viplane
    rules:
      - alert: ViplaneDown
        expr: up{job="viplane"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: viplane does not answer. Traffic flows, with only floors and ceilings.
      - alert: ViplaneNotShaping
        expr: viplane_shaping == 0 unless on (instance) (viplane_paused + viplane_observing > 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Something has removed or replaced viplane's qdiscs or programs.
      - alert: ViplaneNoDevice
        expr: viplane_devices == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No device matches the config.
      - alert: ViplaneShadowed
        expr: viplane_shadowed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Another program keeps the packets from viplane's.
      - alert: ViplaneLeftPaused
        expr: viplane_paused == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: Shaping has been paused for hours.
      - alert: ViplaneDropsVip
        expr: rate(viplane_dropped_packets_total{lane="vip"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The vip ceiling is below what the job sends.
      - alert: ViplaneOverloaded
        expr: rate(viplane_unusual_packets_total{kind=~"flow_table_full|lease_expired|qdisc_dropped"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The flow table is full, the daemon gets no CPU, or fq drops.
