variable "id" {
  description = "The minion's id."
  type        = string
}

variable "credential_file" {
  description = "The file with a provisioner credential for that id. SALTWARD_CREDENTIAL_FILE overrides it."
  type        = string
}

variable "triggers" {
  description = "Whatever replaces the machine, such as its image. A change makes a new grant, since a grant works once."
  type        = any
  default     = null
}

variable "format" {
  description = "The form of the user data: cloud-init, shell, or token."
  type        = string
  default     = "cloud-init"
}

variable "install_salt" {
  description = "The version of Salt to install on a machine that has none, such as 3007."
  type        = string
  default     = ""
}

variable "ttl" {
  description = "How long the machine may take to boot and enrol, up to 24h."
  type        = string
  default     = "1h"
}
