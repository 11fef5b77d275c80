# Example alerts. They expect a scrape job called "saltward" for the server's metrics-listen address.
groups:
  - name: saltward
    rules:
      - alert: SaltwardDown
        expr: up{job="saltward"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: saltward on {{ $labels.instance }} is down. Enrolled minions work on, but no machine can be built.
      - alert: SaltwardHalted
        expr: saltward_problems{code=~"keys-vanished|brake|store-unusable|database-down|stuck"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "saltward has halted: {{ $labels.code }}. Run saltward status."
      - alert: SaltwardNeedsAnOperator
        expr: saltward_problems{code!~"keys-vanished|brake|store-unusable|database-down|stuck|master-down|minion-down"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "saltward reports {{ $labels.code }}. Run saltward status."
      - alert: SaltMinionDown
        expr: saltward_minions_down > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "salt-minion has stopped on {{ $value }} machines that are up. Run saltward status."
      - alert: SaltwardCannotSeeTheMaster
        # master-down is also reported while the bus is connected: for a ping that fails, or for another master.
        expr: saltward_salt_master_up == 0 or max without (code) (saltward_problems{code="master-down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Salt master cannot be reached, so nothing is retired. Run saltward status.
      - alert: SaltwardRotationOverdue
        # Both times must be longer than aes-rotation-interval, since an AES rotation may wait that long.
        # On a busy fleet another is owed as soon as one is done, so it fires only when none is done.
        expr: saltward_aes_rotation_owed == 1 unless ignoring (event) increase(saltward_events_total{event="aes-rotated"}[2h]) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Removed keys can still read Salt's broadcasts.
      - alert: SaltwardEnrolmentsRefused
        expr: rate(saltward_enrolments_total{outcome="refused"}[10m]) > 0.1 or rate(saltward_rate_limited_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Enrolments keep failing, perhaps with an expired token. Run saltward log.
