apiVersion: v2
name: redis
description: "A Redis: small, and shaped like the public charts"
version: 1.2.3
