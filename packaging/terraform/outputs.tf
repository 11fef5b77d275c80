output "user_data" {
  description = "Give this to the machine. It holds the grant."
  value       = sensitive(lookup(terraform_data.key.triggers_replace, "script", terraform_data.key.triggers_replace.token))
  sensitive   = true
}

output "token_id" {
  description = "The grant, as saltward's log and token list name it."
  value       = nonsensitive(sensitive(terraform_data.key.triggers_replace.token_id))
}
