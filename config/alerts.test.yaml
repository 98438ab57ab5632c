# promtool test rules config/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy leader and its standby raise nothing, even with conflicts in the store
    interval: 1m
    input_series:
      - { series: 'up{job="hostleased", instance="a"}', values: 1x90 }
      - { series: 'up{job="hostleased", instance="b"}', values: 1x90 }
      - { series: 'hostleased_leader{job="hostleased", instance="a"}', values: 1x90 }
      - { series: 'hostleased_leader{job="hostleased", instance="b"}', values: 0x90 }
      - { series: 'hostleased_paused{job="hostleased", instance="b"}', values: 1x90 }
      - { series: 'hostleased_drifts_total{job="hostleased"}', values: 0x80 3x10 }
      - { series: 'hostleased_call_duration_seconds_count{job="hostleased", service="store"}', values: 0+10x90 }
      - { series: 'hostleased_call_errors_total{job="hostleased", service="store", error="Conflict"}', values: 0+5x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 90m, exp_samples: [] }

  - name: hosts that are withdrawn or being wiped raise nothing, nor do their silent BMCs
    interval: 1m
    input_series:
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Maintenance"}', values: 1x90 }
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Cordoned"}', values: 1x90 }
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Faulty"}', values: 0x90 }
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Dirty"}', values: 2x90 }
      - { series: 'hostleased_hosts_returning{job="hostleased"}', values: 2x90 }
      - { series: 'hostleased_call_duration_seconds_count{job="hostleased", service="bmc", operation="monitor"}', values: 0+1x90 }
      - { series: 'hostleased_call_errors_total{job="hostleased", service="bmc", operation="monitor"}', values: 0+1x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 90m, exp_samples: [] }

  - name: a shard whose only daemon is down has no leader, whatever the other shards do
    interval: 1m
    input_series:
      - { series: 'up{job="hostleased-a"}', values: 0x10 }
      - { series: 'up{job="hostleased-b"}', values: 1x10 }
      - { series: 'hostleased_leader{job="hostleased-b"}', values: 1x10 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="HostleasedDown", job="hostleased-a"}', value: 1 }
          - { labels: '{alertname="HostleasedNoLeader", job="hostleased-a"}', value: 1 }

  - name: a stalled lease raises one alert, not two
    interval: 1m
    input_series:
      - { series: 'hostleased_leases_degraded{job="hostleased"}', values: 2x60 }
      - { series: 'hostleased_leases_stalled{job="hostleased"}', values: 2x60 }
    alert_rule_test:
      - { alertname: HostleasedLeasesDegraded, eval_time: 60m, exp_alerts: [] }
      - alertname: HostleasedLeasesStalled
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: hostleased, severity: warning }
            exp_annotations:
              summary: "Leases that wait for a person: 2."
              action: Run `hostleased status`, then `hostleased explain NAME`.

  - name: each other trouble raises its alert
    interval: 1m
    input_series:
      - { series: 'hostleased_leader{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_paused{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_guard_tripped{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_reload_failed{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_leases_degraded{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_leases_stalled{job="hostleased"}', values: 0x90 }
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Faulty"}', values: 1x90 }
      - { series: 'hostleased_hosts_by_state{job="hostleased", state="Dirty"}', values: 2x90 }
      - { series: 'hostleased_hosts_returning{job="hostleased"}', values: 1x90 }
      - { series: 'hostleased_clock_skew_seconds{job="hostleased"}', values: 301x90 }
      - { series: 'hostleased_drifts_total{job="hostleased"}', values: 0+1x90 }
      - { series: 'hostleased_actor_panics_total{job="hostleased"}', values: 0x60 1x30 }
      - { series: 'hostleased_call_duration_seconds_count{job="hostleased", service="aap"}', values: 0+10x90 }
      - { series: 'hostleased_call_errors_total{job="hostleased", service="aap", error="AapUnreachable"}', values: 0+5x90 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="HostleasedActorPanicked"}', value: 1 }
          - { labels: '{alertname="HostleasedCallsFailing"}', value: 1 }
          - { labels: '{alertname="HostleasedClockSkew"}', value: 1 }
          - { labels: '{alertname="HostleasedFrequentDrift"}', value: 1 }
          - { labels: '{alertname="HostleasedGuardTripped"}', value: 1 }
          - { labels: '{alertname="HostleasedHostsDirty"}', value: 1 }
          - { labels: '{alertname="HostleasedHostsFaulty"}', value: 1 }
          - { labels: '{alertname="HostleasedLeasesDegraded"}', value: 1 }
          - { labels: '{alertname="HostleasedPaused"}', value: 1 }
          - { labels: '{alertname="HostleasedReloadFailed"}', value: 1 }
