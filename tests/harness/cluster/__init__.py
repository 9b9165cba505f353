"""Real Kubernetes for the tests: a bare API server (`apiserver`) or a whole cluster that runs pods (`sandbox`)."""
