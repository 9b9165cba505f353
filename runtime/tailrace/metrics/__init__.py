"""An app's Prometheus metrics, computed from its status document when they are scraped."""
