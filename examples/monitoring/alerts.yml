# Prometheus's alert rules for the series of `weft stats --prometheus`. Name this file in
# `rule_files`. The thresholds are starting points, and have not been tried on a real cluster.
groups:
  - name: weft
    rules:
      - alert: WeftProcessNotAnswering
        expr: weft_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Rank {{ $labels.rank }} of job {{ $labels.weft_job }} does not answer weft stats.
          description: See whether process {{ $labels.pid }} on {{ $labels.host }} is stopped.

      - alert: WeftDeviceStuck
        expr: weft_device_stuck == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A call of job {{ $labels.weft_job }} is stuck in libfabric or a driver.
          description: Look for {{ $labels.device }} in dmesg on {{ $labels.host }}.

      - alert: WeftConnectionFailed
        expr: weft_failed_connections > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Rank {{ $labels.rank }} of job {{ $labels.weft_job }} has failed connections.
          description: The rank's log gives the cause. Restart the job if it does not end by itself.

      - alert: WeftJobStalled
        expr: max by (weft_job) (weft_longest_stall_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A transfer of job {{ $labels.weft_job }} has waited for over five minutes.
          description: Run weft why on any node of the job.

      # The wait is longer than a drill of the default length.
      - alert: WeftRailOut
        expr: weft_rail_state{state="out"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.host }} is out of service to at least one peer."
          description: The fault may be at either end. Run weft why on that host.

      - alert: WeftRailSlow
        expr: weft_rail_state{state="slow"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.host }} is far slower than the other rails."
          description: The fault may be at either end. Run weft why on that host.

      # One outage counts a failover for each peer, so the rule counts the scrapes that saw a rise.
      - alert: WeftRailFailsRepeatedly
        expr: changes(weft_rail_failovers_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.host }} keeps being given up."
          description: Compare its EFA counters with those of the other NICs.

      - alert: WeftEfaNotAnswering
        expr: weft_efa_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Reading the counters of {{ $labels.nic }} on {{ $labels.host }} blocks.
          description: Look for timeouts of admin commands in dmesg.

      # The second condition leaves out a NIC that is almost idle.
      - alert: WeftEfaRetransmits
        expr: >
          rate(weft_efa_retrans_pkts_total[5m]) / rate(weft_efa_tx_pkts_total[5m]) > 0.01
          and rate(weft_efa_tx_pkts_total[5m]) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.host }} retransmits over 1% of its packets."
          description: Suspect congestion if many NICs do so, and otherwise this NIC or its peer.

      - alert: WeftEfaDrops
        expr: rate(weft_efa_rx_drops_total[5m]) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.host }} drops packets that it has received."
          description: Run weft top on that host, and look for a rank that is slow to receive.

      - alert: WeftProcessesUnreadable
        expr: weft_unreadable_processes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The metrics of {{ $labels.host }} lack other users' processes.
          description: Run weft stats --prometheus as root there.

      # The node exporter goes on serving a file that is no longer being replaced.
      - alert: WeftMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?weft\\.prom"} > 300
        labels: {severity: warning}
        annotations:
          summary: weft.prom on {{ $labels.instance }} is over five minutes old.
          description: Check the timer that runs weft stats --prometheus.
