# LC_ALL=C virsh list --all | jq --null-input --raw-input --arg scope HOST -f libvirt.jq
# Without --all, every stopped guest would seem gone.
{
  scope: $scope,
  time: (now | todate),
  machines: [
    inputs
    | capture("^ *(-|[0-9]+) +(?<name>.*[^ ]) {2,}(?<state>[^ ].*)$")
    | {id: .name, name, state: (if .state | startswith("running") then "running" else "stopped" end)}
  ]
}
