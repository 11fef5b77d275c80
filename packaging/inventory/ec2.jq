# aws ec2 describe-instances --output json | jq --arg scope ACCOUNT/REGION -f ec2.jq
{
  scope: $scope,
  time: (now | todate),
  partial: (.NextToken != null),
  machines: [.Reservations[].Instances[] | {
    id: .InstanceId,
    name: ((.Tags // [] | from_entries | .Name) // .InstanceId),
    state: ({pending: "running", running: "running", terminated: "gone"}[.State.Name] // "stopped")
  }]
}
