# Rolls saltward-agent out to running minions. Each keeps its id and its key, and none is restarted.

{%- set systemd = '/usr/lib/systemd' %}
{%- set token = '/etc/saltward/public-token' %}
{%- set drop_ins = [
  systemd ~ '/system/salt-minion.service.d/saltward.conf',
  systemd ~ '/system/venv-salt-minion.service.d/saltward.conf',
] %}

{%- if opts.get('proxy') %}
saltward-not-for-proxies:
  test.succeed_without_changes:
    - name: A proxy minion needs no agent.
{%- elif grains['kernel'] != 'Linux' %}
saltward-only-for-linux:
  test.succeed_without_changes:
    - name: The agent runs only on Linux. This minion keeps its key, and works as before.
{%- else %}

{%- if not salt['pkg.version']('saltward-agent') %}
saltward-agent-binary:
  file.managed:
    - name: /usr/bin/saltward-agent
    - source: {{ ('salt://' ~ tpldir ~ '/agents/saltward-agent-' ~ grains['cpuarch']) | yaml_encode }}
    - mode: '0755'
    - require_in:
      - cmd: saltward-enrolled
    - watch_in:
      - service: saltward-agent

saltward-generator:
  file.managed:
    - name: {{ systemd }}/system-generators/saltward-agent-generator
    - source: salt://{{ tpldir }}/agent-generator
    - mode: '0755'
    - makedirs: true
    - require:
      - cmd: saltward-enrolled

# The first release's bootstrap script left this, and with it the gate would wait for a download.
saltward-old-download:
  file.absent:
    - name: {{ systemd }}/system/saltward-gate.service.d/fetch.conf

# file.recurse would go by the master's cached list of files, which lacks a state that has just been put there.
saltward-units:
  file.managed:
    - names:
{%- for unit in ['saltward-agent.service', 'saltward-gate.service', 'saltward-gate-retry.service'] %}
      - {{ systemd }}/system/{{ unit }}:
        - source: salt://{{ tpldir }}/units/{{ unit }}
{%- endfor %}
    - mode: '0644'
    - makedirs: true
    - require:
      - cmd: saltward-enrolled
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltward-units
      - file: saltward-generator
      - file: saltward-old-download
    - watch_in:
      - service: saltward-agent

# The minion's unit gets the gate only where the gate has been seen to run.
saltward-gate-runs:
  cmd.run:
    - name: journalctl --unit saltward-gate --lines 10 --output cat; false
    - unless: systemctl start saltward-gate.service
    - require:
      - cmd: saltward-units

saltward-gate:
  file.managed:
    - names: {{ drop_ins | json }}
    - source: salt://{{ tpldir }}/units/salt-minion.service.d/saltward.conf
    - mode: '0644'
    - makedirs: true
    - require:
      - cmd: saltward-gate-runs

saltward-no-gate:
  file.absent:
    - names: {{ drop_ins | json }}
    - onfail:
      - cmd: saltward-gate-runs

saltward-gate-changed:
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltward-gate

saltward-gate-removed:
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltward-no-gate
{%- endif %}

saltward-public-token:
  file.managed:
    - name: {{ token }}
    - source: salt://saltward.token
    - mode: '0600'
    - makedirs: true
    - dir_mode: '0755'
    - show_changes: false

# With --if-needed the agent restarts nothing, and lets a working minion pass, so `status` decides the result.
saltward-enrolled:
  cmd.run:
    - name: |
        set -e
        if saltward-agent status --json | grep -F '"salt_config_dir"' | grep -qvF "\"salt_config_dir\":\"$CONFIG_DIR\""; then
            saltward-agent status || true
            echo "The agent would not look after the minion in $CONFIG_DIR. Set salt-config-dir in agent.toml." >&2
            exit 1
        fi
        saltward-agent enroll --if-needed --wait 30s --token-file {{ token }} --id "$MINION_ID"
        saltward-agent status
    - env:
      - MINION_ID: {{ opts['id'] | string | yaml_encode }}
      - CONFIG_DIR: {{ opts['config_dir'] | yaml_encode }}
{#- A new token may name a new server, also while the old one still answers. #}
{%- if salt['file.file_exists'](token) and salt['file.read'](token) == salt['cp.get_file_str']('salt://saltward.token') %}
    - unless: saltward-agent status
{%- endif %}
    - require:
      - file: saltward-public-token

saltward-agent:
  service.running:
    - enable: true
    - require:
      - cmd: saltward-enrolled
{%- endif %}
