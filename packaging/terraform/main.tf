# Makes a grant and user data when a machine is created, and retires its key when it is destroyed.
# It needs saltward-agent on PATH, and no provider.

terraform {
  required_version = ">= 1.4"
}

locals {
  # A provisioner can return nothing, so the grant passes through a file here, for a moment.
  folder = abspath("${path.root}/.terraform/saltward")
  file   = "${local.folder}/${terraform_data.grant.id}.json"
}

# Not a data source: that would run at every plan, and a new grant cancels the last.
resource "terraform_data" "grant" {
  triggers_replace = [var.id, var.triggers, var.format, var.install_salt]

  provisioner "local-exec" {
    command = <<-END
      umask 077 && mkdir -p "$FOLDER" &&
      saltward-agent grant --json --credential-file "$${SALTWARD_CREDENTIAL_FILE:-$CREDENTIAL}" \
        --ttl "$TTL" --format "$FORMAT" $${SALT:+--install-salt "$SALT"} -- "$ID" >"$FOLDER/${self.id}.json" ||
      { rm -f "$FOLDER/${self.id}.json"; exit 1; }
    END
    environment = {
      CREDENTIAL = var.credential_file
      FOLDER     = local.folder
      FORMAT     = var.format
      ID         = var.id
      SALT       = var.install_salt
      TTL        = var.ttl
    }
  }
}

# Keeps the grant in the state, so that any checkout can plan and destroy.
resource "terraform_data" "key" {
  input            = { id = var.id, credential_file = var.credential_file }
  triggers_replace = sensitive(fileexists(local.file) ? jsondecode(file(local.file)) : null)

  lifecycle {
    ignore_changes       = [triggers_replace]
    replace_triggered_by = [terraform_data.grant]
  }

  provisioner "local-exec" {
    command     = "rm \"$FILE\""
    environment = { FILE = local.file }
  }

  # By the grant, so the key of a successor is never retired, whichever of the two comes first.
  provisioner "local-exec" {
    when    = destroy
    command = <<-END
      [ -z "$GRANT" ] ||
      saltward-agent retire --credential-file "$${SALTWARD_CREDENTIAL_FILE:-$CREDENTIAL}" --grant "$GRANT" -- "$ID"
    END
    environment = {
      CREDENTIAL = self.input.credential_file
      GRANT      = nonsensitive(sensitive(try(self.triggers_replace.token_id, "")))
      ID         = self.input.id
    }
  }
}
