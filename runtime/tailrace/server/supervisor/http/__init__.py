"""The pod's one HTTP port: its routes, who may use them, and getting a query to the pod that can answer it."""
