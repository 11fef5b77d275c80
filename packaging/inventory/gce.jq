# gcloud compute instances list --format json | jq --arg scope PROJECT -f gce.jq
# GCE's TERMINATED means stopped. A deleted instance is simply absent.
{
  scope: $scope,
  time: (now | todate),
  machines: [.[] | {id, name, state: (if .status == "RUNNING" then "running" else "stopped" end)}]
}
