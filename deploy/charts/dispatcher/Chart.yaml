apiVersion: v2
name: dispatcher
description: One queue for batch jobs across many clusters.
type: application
version: 0.1.0
appVersion: 0.1.0
