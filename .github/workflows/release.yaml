# Pushing the tag vX.Y.Z publishes that version's images and chart. The steps are in tools/release.py.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read
  packages: write

jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install buildah, and the emulator that builds for Arm
        run: sudo apt-get update && sudo apt-get install --yes buildah qemu-user-static

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          buildah login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      # A registry's path is in lower case, and an owner's name need not be.
      - name: Publish
        run: make release REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" GIT_TAG="$GITHUB_REF_NAME"
