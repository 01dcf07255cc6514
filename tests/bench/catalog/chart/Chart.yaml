apiVersion: v2
name: app
description: Six objects, and no pods
version: 1.0.0
