# Says, every week, which paragraphs the newest TileLang makes untrue.
name: drift

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      release:
        description: A version, or latest
        default: latest

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - name: Check the book against the release
        env:
          RELEASE: ${{ inputs.release || 'latest' }}
        run: |
          check() {
            title=$1
            shift
            status=0
            .venv/bin/tilebook check "$RELEASE" "$@" > report.txt 2> errors.txt || status=$?
            cat errors.txt report.txt
            {
              printf '## %s\n\n' "$title"
              tail -qn 1 report.txt
              printf '\n````text\n'
              # A summary may hold 1 MiB.
              head -c 400000 report.txt
              grep -A 20 '^error:' errors.txt || true
              printf '\n````\n'
            } >> "$GITHUB_STEP_SUMMARY"
            # Drift is news, and the summary tells it. The job fails only if nothing was checked.
            [ "$status" -le 1 ] && [ -s report.txt ]
          }
          # First alone, so that there is a report even where the release cannot be imported.
          check "The source"
          check "The source and the pages" --execute
