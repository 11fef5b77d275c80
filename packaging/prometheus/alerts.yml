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
        expr: saltward_problems{code=~"keys-vanished|brake|store-unusable"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "saltward has stopped itself: {{ $labels.code }}. Run saltward status."
      - alert: SaltwardNeedsAnOperator
        expr: saltward_problems{code!~"keys-vanished|brake|store-unusable|master-down|minion-down"} > 0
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
        expr: saltward_salt_master_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Salt's event bus is gone, so nothing is retired and no reactor hears of new keys.
      - alert: SaltwardRotationOverdue
        # Longer than aes-rotation-interval, since an AES rotation may wait that long.
        expr: saltward_aes_rotation_owed == 1 unless increase(saltward_events_total{event="aes-rotated"}[2h]) > 0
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
