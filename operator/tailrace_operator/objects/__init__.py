"""Pure builders: a StreamApp in, a Kubernetes object out."""
