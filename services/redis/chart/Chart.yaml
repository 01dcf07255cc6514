apiVersion: v2
name: redis
description: Redis on one node, or on three with Sentinel. The master's pod carries the label sutler.dev/role=master.
version: 1.0.0
