name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # A released tote gets its other platforms' programs from here, for `tote machine add`.
  TOTE_RELEASE: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}/

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal
      - if: runner.os == 'Linux'
        run: |
          scripts/portable "${TARGET%%-*}"
          mkdir package && tar -xzf dist/tote-*.tar.gz -C package
      - if: runner.os == 'macOS'
        run: |
          cargo build --release --locked
          mkdir package && cp target/release/tote LICENSE-* package
      - name: Run the demo, and pack
        run: |
          package/tote demo
          package/tote man package/man
          cp README.md package
          tar -czf "tote-$TARGET.tar.gz" -C package .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: tote-*.tar.gz

  publish:
    needs: build
    # The platforms that were built are released, whatever became of the others.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum tote-*.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes tote-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
