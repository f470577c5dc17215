# Copy this to .github/workflows/ in the repository that holds fieldhealth.yaml.
# The store lives in the cache, which GitHub drops after a week without a run: for more, keep it in a bucket.
name: fieldhealth
on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
concurrency: fieldhealth # One job at a time has the store.
permissions:
  contents: read
jobs:
  scan:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # It names fieldhealth, by a version or a git URL.
      - uses: actions/cache/restore@v4
        with:
          path: .fieldhealth
          key: fieldhealth-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: fieldhealth-
      - run: fieldhealth schedule --once --format markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          SLACK_URL: ${{ secrets.SLACK_URL }}
      - uses: actions/cache/save@v4
        if: always() # A run that finds bad data exits 1, and its store matters most.
        with:
          path: .fieldhealth
          key: fieldhealth-${{ github.run_id }}-${{ github.run_attempt }}
