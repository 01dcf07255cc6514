# Written for use on its own, with a backend and a provider block.
terraform {
  backend "s3" {}
}

provider "random" {}

variable "file" { type = string }
variable "content" { default = "hello" }
variable "length" { default = 20 }
variable "extras" { default = 0 }
variable "sutler_labels" { type = map(string) }

resource "random_password" "key" {
  length  = var.length
  special = false
}

resource "terraform_data" "copy" {
  input = { key = random_password.key.result, content = var.content }
}

resource "terraform_data" "extra" {
  count = var.extras
}

resource "local_file" "note" {
  filename = var.file
  content  = "fixed"
}

output "content" { value = var.content }
output "extras" { value = terraform_data.extra[*].id }
output "labels" { value = var.sutler_labels }

output "key" {
  value     = random_password.key.result
  sensitive = true
}
