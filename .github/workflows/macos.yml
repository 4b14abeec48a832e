name: Tests on macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          # The compatibility tests build the first release from its commit.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup toolchain install 1.95 --profile minimal
      - run: brew install fish git-crypt git-lfs jj tmux
      - name: Let the runner's Chrome stand in for Chromium
        run: |
          printf '#!/bin/sh\nexec "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" "$@"\n' >/opt/homebrew/bin/chromium
          chmod +x /opt/homebrew/bin/chromium
      # With CI set, the tests insist on Linux's mount namespaces.
      - run: env -u CI scripts/test
