# Scrape with `authorization: { credentials_file: ... }` and the read-only token.
# Each process reports the whole store's figures, so the rules take the highest, not the sum.
groups:
  - name: redrive
    rules:
      - alert: RedriveDeadLetters
        expr: max by (queue) (increase(redrive_outcomes_total{outcome="dead"}[10m])) > 0 and max by (queue) (redrive_dead_letters) > 0
        annotations:
          summary: "Messages of {{ $labels.queue }} are dying. See `redrive dead causes`."
      - alert: RedriveBacklog
        expr: max by (queue) (redrive_oldest_ready_seconds) > 600 and max by (queue) (redrive_paused) == 0
        for: 5m
        annotations:
          summary: "A message of {{ $labels.queue }} has been ready for {{ $value | humanizeDuration }}."
      - alert: RedriveNoWorker
        expr: max by (queue) (redrive_messages{state="ready"}) > 0 and max by (queue) (redrive_workers) == 0
        for: 2m
        annotations:
          summary: "{{ $labels.queue }} has messages and no worker."
      - alert: RedriveBreakerOpen
        expr: max by (queue) (redrive_breaker_open) == 1
        for: 5m
        annotations:
          summary: "What {{ $labels.queue }} depends on is down."
      - alert: RedriveSourceFailing
        expr: max by (source) (redrive_source_failing) > 0
        for: 2m
        annotations:
          summary: "The source {{ $labels.source }} cannot be read. The worker's log says why."
      - alert: RedriveStoreDown
        expr: redrive_store_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store."
