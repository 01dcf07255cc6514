apiVersion: v2
name: sutler
description: An Open Service Broker with its own composition engine
version: 0.1.0
appVersion: 0.1.0
