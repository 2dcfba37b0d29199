# Alert rules for Prometheus. Scrape each cluster as a job of its own: the rules add up by job.
groups:
  - name: zooka-cluster
    rules:
      - alert: ZookaOfflinePartitions
        expr: sum by (job) (zooka_controller_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader, and take no reads or writes"
          description: Run zooka doctor, and start the brokers that it names.
      - alert: ZookaNotOneController
        expr: sum by (job) (zooka_controller_active) != 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The cluster has {{ $value }} controllers"
          description: Check that ZooKeeper has a quorum, and that every broker is scraped.
      - alert: ZookaUnderMinIsr
        expr: sum by (job) (zooka_under_min_isr_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions refuse writes with acks=all"
          description: Too few replicas are in sync. Run zooka doctor to see which are missing.
      - alert: ZookaUnderReplicated
        expr: sum by (job) (zooka_under_replicated_partitions) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync"
          description: A broker is down or slow. Run zooka doctor to see which.
      - alert: ZookaUncleanElection
        expr: increase(zooka_controller_unclean_elections_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A leader was elected from outside the ISR, so records may be lost
          description: "The log of {{ $labels.instance }} names the partitions."
      - alert: ZookaGroupFallsBehind
        expr: |
          max by (job, group, topic) (zooka_group_lag_records) > 10000
          and max by (job, group, topic) (deriv(zooka_group_lag_records[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}"
          description: Start its consumers, add more, or make them faster.

  - name: zooka-broker
    rules:
      - alert: ZookaDown
        expr: up == 0 and on (job, instance) last_over_time(zooka_build_info[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Start it, or check the way to its console.listener.
      - alert: ZookaZooKeeperLost
        expr: zooka_zookeeper_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost ZooKeeper"
          description: Check that ZooKeeper has a quorum, and that the broker can reach it.
      - alert: ZookaLogDirOffline
        expr: zooka_offline_log_dirs > 0
        labels: { severity: critical }
        annotations:
          summary: "A log directory of {{ $labels.instance }} has failed"
          description: Mend or replace the disk, and restart the broker.
      - alert: ZookaDiskNearlyFull
        expr: zooka_log_dir_free_bytes / zooka_log_dir_capacity_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Shorten retention, add room, or run zooka balance.
      - alert: ZookaIsrFlapping
        expr: increase(zooka_isr_shrinks_total[5m]) > 0 and increase(zooka_isr_expands_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Followers of {{ $labels.instance }} keep leaving and rejoining ISRs"
          description: Look for a slow disk or network between the brokers.
      - alert: ZookaSlowProduce
        expr: |
          histogram_quantile(0.99, rate(zooka_request_duration_seconds_bucket{request="Produce"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One write in a hundred to {{ $labels.instance }} takes over a second"
          description: Look for a slow follower or disk.
      - alert: ZookaFewDescriptorsLeft
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) zooka_build_info
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its descriptors"
          description: Raise its limit on open files, or find the client that leaks connections.

  - name: zooka-keeper
    rules:
      - alert: ZookaKeeperWithoutQuorum
        expr: zooka_keeper_has_quorum == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The keeper of {{ $labels.instance }} has no quorum"
          description: Start the other members, or check the way between them.
      - alert: ZookaKeeperBacklog
        expr: zooka_keeper_outstanding_requests > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} requests wait at the keeper of {{ $labels.instance }}"
          description: Look for a slow disk under its data.
