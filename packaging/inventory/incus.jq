# incus list --format json | jq --arg scope HOST -f incus.jq
{
  scope: $scope,
  time: (now | todate),
  machines: [.[] | {
    id: (.config["volatile.uuid"] // .name),
    name,
    state: (if .status == "Running" then "running" else "stopped" end)
  }]
}
