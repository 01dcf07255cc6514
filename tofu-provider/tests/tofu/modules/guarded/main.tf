# `store` refuses to go while FOLDER/full exists, and `lock` depends on it.
variable "folder" { type = string }

resource "terraform_data" "store" {
  input = var.folder

  provisioner "local-exec" {
    when    = destroy
    command = "test ! -e ${self.input}/full"
  }
}

resource "local_file" "lock" {
  filename = "${terraform_data.store.output}/lock"
  content  = "locked"
}
