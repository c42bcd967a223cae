apiVersion: v2
name: midas
description: Streaming MIDAS dialog acts and turn signals for voice bots
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
