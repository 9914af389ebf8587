apiVersion: v2
name: dispatcher-agent
description: Runs the jobs that a dispatcher sends to this cluster.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # steering needs pod scheduling gates
