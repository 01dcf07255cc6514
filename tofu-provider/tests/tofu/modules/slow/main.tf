# Makes `first`, then stays in `second` from when FOLDER/started appears until FOLDER/go does.
variable "folder" { type = string }
variable "secret" { default = "" }

resource "random_id" "first" {
  byte_length = 9
}

resource "terraform_data" "second" {
  input = var.secret

  provisioner "local-exec" {
    working_dir = var.folder
    command     = "env >env; echo ${random_id.first.b64_url} >>started; until [ -e go ] || [ ! -e started ]; do sleep 0.1; done"
  }
}

output "first" { value = random_id.first.b64_url }
