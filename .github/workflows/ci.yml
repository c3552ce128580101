name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ startsWith(github.ref, 'refs/tags/v') && 120 || 45 }}
    steps:
      - uses: actions/checkout@v7
        # The test of a rolling upgrade builds the last release.
        with:
          fetch-depth: 0
      # Valkey and actionlint come from conda-forge.
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: /home/runner/.local/bin/micromamba
      - run: bash .ci/run
      - if: startsWith(github.ref, 'refs/tags/v')
        run: bash .ci/release
      - if: startsWith(github.ref, 'refs/tags/v')
        uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      # Where the image goes, as in registry.example.com/team/tollgate.
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - name: Check that the tag is the package's version
        run: skopeo inspect --raw "oci:oci:${GITHUB_REF_NAME#v}"
      - name: Push the image
        if: env.IMAGE != ''
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          skopeo login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          skopeo copy "oci:oci:${GITHUB_REF_NAME#v}" "docker://$IMAGE:${GITHUB_REF_NAME#v}"
      - name: Publish the release
        run: gh release create "$GITHUB_REF_NAME" --generate-notes tollgate-*.tar.gz tollgate.wasm tollgate.wasm.sha256
