apiVersion: v2
name: tailrace
description: The operator that runs Tailrace's StreamApps, with its CRD, dashboards and alerts
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [kafka, streams, python, operator]
