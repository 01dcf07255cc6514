# Imports `found` and creates `made`. Each leaves a file in $FOLDER when it is destroyed.
variable "folder" { type = string }
variable "extras" { type = number }

import {
  to = random_id.found
  id = "AAAAAAAAAAAA"
}

resource "random_id" "found" {
  byte_length = 9

  provisioner "local-exec" {
    when    = destroy
    command = "touch $FOLDER/found-destroyed"
  }
}

resource "terraform_data" "made" {
  count = var.extras

  provisioner "local-exec" {
    when    = destroy
    command = "touch $FOLDER/made-destroyed"
  }
}
