# Prometheus alert rules. Scrape each leader and its standbys as one job, whose name starts with "hostleased".
groups:
  - name: hostleased
    rules:
      - alert: HostleasedDown
        expr: up{job=~"hostleased.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read `journalctl -u hostleased` on that node.

      - alert: HostleasedNoLeader
        expr: count by (job) (up{job=~"hostleased.*"}) unless max by (job) (hostleased_leader) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No daemon leads, so no lease is being worked on.
          action: Run `hostleased check`, which tries the API server and the daemon's permissions.

      - alert: HostleasedGuardTripped
        expr: max by (job) (hostleased_guard_tripped) == 1
        labels: { severity: critical }
        annotations:
          summary: Too many hosts were disrupted at once, and further disruptions are held.
          action: Find out who asked for them. If they are wanted, run `hostleased clear --guard`.

      - alert: HostleasedLeasesStalled
        expr: sum by (job) (hostleased_leases_stalled) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Leases that wait for a person: {{ $value }}."
          action: Run `hostleased status`, then `hostleased explain NAME`.

      - alert: HostleasedLeasesDegraded
        expr: sum by (job) (hostleased_leases_degraded - hostleased_leases_stalled) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Leases that retries have not mended: {{ $value }}."
          action: Run `hostleased status`, then `hostleased explain NAME`.

      - alert: HostleasedHostsFaulty
        expr: sum by (job) (hostleased_hosts_by_state{state="Faulty"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Hosts that a fault keeps from being allocated: {{ $value }}."
          action: Run `hostleased hosts --state faulty`, then `hostleased hosts HOST`.

      - alert: HostleasedHostsDirty
        expr: |
          sum by (job) (hostleased_hosts_by_state{state="Dirty"}) > 0
            unless sum by (job) (hostleased_hosts_by_state{state="Dirty"}) <= sum by (job) (hostleased_hosts_returning)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Hosts that no lease holds may still have a tenant's data.
          action: Run `hostleased hosts --state dirty`, then `hostleased wipe HOST`.

      - alert: HostleasedClockSkew
        expr: hostleased_clock_skew_seconds > 300 and hostleased_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clocks of {{ $labels.instance }} and the API server differ, so no lease expires."
          action: Mend the time synchronisation of whichever is wrong.

      # The calls for hosts with no lease are left out, since HostleasedHostsFaulty covers them.
      - alert: HostleasedCallsFailing
        expr: |
          sum by (job, service) (rate(hostleased_call_errors_total{error!~"Conflict|NotFound", operation!~"monitor|inventory"}[5m]))
            / sum by (job, service) (rate(hostleased_call_duration_seconds_count{operation!~"monitor|inventory"}[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service }} calls fail."
          action: Run `hostleased check`.

      - alert: HostleasedFrequentDrift
        expr: sum by (job) (increase(hostleased_drifts_total[30m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Hosts keep changing power state unasked.
          action: Look for a power fault, or for another controller that manages the same BMCs.

      - alert: HostleasedPaused
        expr: max by (job) (hostleased_paused and hostleased_leader == 1) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The daemon has been paused for an hour.
          action: When the maintenance is over, set `paused = false` and reload.

      - alert: HostleasedReloadFailed
        expr: hostleased_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration."
          action: Read the reason in `journalctl -u hostleased` on that node, mend the file and reload.

      - alert: HostleasedActorPanicked
        expr: increase(hostleased_actor_panics_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "An actor on {{ $labels.instance }} panicked and was rebuilt."
          action: This is a bug. Report it with the panic from the log.
