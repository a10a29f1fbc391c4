# For promtool: lost shaping alerts, and a pause does not.
rule_files: [../../packaging/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'viplane_shaping{instance="lost",iface="e0"}', values: 0x10 }
      - { series: 'viplane_paused{instance="lost"}', values: 0x10 }
      - { series: 'viplane_observing{instance="lost"}', values: 0x10 }
      - { series: 'viplane_shaping{instance="paused",iface="e0"}', values: 0x10 }
      - { series: 'viplane_paused{instance="paused"}', values: 1x10 }
      - { series: 'viplane_observing{instance="paused"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 8m
        alertname: ViplaneNotShaping
        exp_alerts:
          - exp_labels: { instance: lost, iface: e0, severity: warning }
            exp_annotations:
              summary: Something has removed or replaced viplane's qdiscs or programs.
