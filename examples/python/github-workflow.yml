# Copy this to .github/workflows/idempotency.yml, and change the two variables and the two commands.
name: Idempotency

on: [push, pull_request]

permissions:
  contents: read

env:
  DELTALINE_REPOSITORY: URL_OF_THIS_REPOSITORY
  DELTALINE_COMMIT: COMMIT_TO_PIN

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install --requirement requirements.txt

      - id: testkit
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/deltaline-testkit
          key: deltaline-testkit-${{ runner.os }}-${{ runner.arch }}-${{ env.DELTALINE_COMMIT }}
      - name: Build the testkit
        if: steps.testkit.outputs.cache-hit != 'true'
        run: |
          rustup toolchain install 1.100 --profile minimal
          cargo +1.100 install deltaline-testkit --locked --git "$DELTALINE_REPOSITORY" --rev "$DELTALINE_COMMIT" \
            --no-default-features --features pubsub
      # Saved here, so that a failing check does not lose the build.
      - if: steps.testkit.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cargo/bin/deltaline-testkit
          key: ${{ steps.testkit.outputs.cache-primary-key }}

      # Each run takes a new seed. A failure prints the command that repeats it.
      - name: Check the consumer
        run: |
          deltaline-testkit check --consumer 'python3 mended.py' --state 'python3 state.py' \
            --seed "$GITHUB_RUN_NUMBER" --junit check.xml --json check.json

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: idempotency
          path: |
            check.xml
            check.json
