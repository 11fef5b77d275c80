# Rolls saltward-agent out to running minions. Each keeps its id and its key, and none is restarted.

{%- set units = '/usr/lib/systemd/system' %}
{%- set token = '/etc/saltward/public-token' %}
{%- set is_packaged = salt['pkg.version']('saltward-agent') %}

{%- if not is_packaged %}
saltward-agent-binary:
  file.managed:
    - name: /usr/bin/saltward-agent
    - source: {{ ('salt://' ~ tpldir ~ '/agents/saltward-agent-' ~ grains['cpuarch']) | yaml_encode }}
    - mode: '0755'
    - require_in:
      - cmd: saltward-enrolled
    - watch_in:
      - service: saltward-agent

# Only after enrolling: the gate would hold back a minion that cannot reach the server.
saltward-units:
  file.recurse:
    - name: {{ units }}
    - source: salt://{{ tpldir }}/units
    - file_mode: '0644'
    - require:
      - cmd: saltward-enrolled
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltward-units
    - watch_in:
      - service: saltward-agent
{%- endif %}

saltward-public-token:
  file.managed:
    - name: {{ token }}
    - source: salt://saltward.token
    - mode: '0600'
    - makedirs: true
    - dir_mode: '0755'
    - show_changes: false

# With --if-needed the agent restarts nothing.
saltward-enrolled:
  cmd.run:
    - name: saltward-agent enroll --if-needed --wait 30s --token-file {{ token }} --id "$MINION_ID"
    - env:
      - MINION_ID: {{ opts['id'] | string | yaml_encode }}
    - unless: saltward-agent status
    - require:
      - file: saltward-public-token

saltward-agent:
  service.running:
    - enable: true
    - require:
      - cmd: saltward-enrolled
