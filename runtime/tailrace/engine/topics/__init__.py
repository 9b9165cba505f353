"""The topics that an application needs: creating and checking them, and watching them for changes."""
