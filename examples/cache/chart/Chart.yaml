apiVersion: v2
name: cache
description: One Redis without a disk
version: 1.0.0
