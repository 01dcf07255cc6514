apiVersion: v2
name: sample
description: A chart for the provider's tests
version: 1.0.0
