apiVersion: v2
name: cache
description: One Redis that keeps only its users on disk
version: 1.0.0
