apiVersion: v2
name: gallery
description: Stands for your application's chart
version: 1.0.0
