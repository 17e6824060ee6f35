name: setup
description: Installs the book's environment on a GitHub-hosted runner.

runs:
  using: composite
  steps:
    # The environment takes about 8 GB, and a runner guarantees 14 GB for it and the build.
    - name: Remove preinstalled SDKs that the book does not use
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
        df -h .
    # make installs uv, and uv installs the Python in .python-version.
    - shell: bash
      run: make setup
