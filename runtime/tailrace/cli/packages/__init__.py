"""An app's third-party packages."""
