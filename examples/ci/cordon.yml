# Copy this to .github/workflows/, and cordon.sh to .github/.
name: cordon

on: pull_request

permissions:
  contents: read

jobs:
  cordon:
    # A pull request from a fork is given no secrets, and so no key.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - name: Check out Cordon
        uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          repository: ${{ vars.CORDON_REPOSITORY }}
          ref: ${{ vars.CORDON_COMMIT }}
          path: cordon
          persist-credentials: false

      # Without these the step above has checked out the change, which must not be built here.
      - name: Require the variables
        if: vars.CORDON_REPOSITORY == '' || vars.CORDON_COMMIT == ''
        run: |
          echo "set the variables CORDON_REPOSITORY and CORDON_COMMIT" >&2
          exit 1

      - uses: actions/setup-go@d35c59abb061a4a6fb18e82ac0862c26744d6ab5 # v5.5.0
        with:
          go-version-file: cordon/go.mod
          cache: false

      - name: Install Cordon, and let it make user namespaces
        working-directory: cordon
        run: |
          CGO_ENABLED=0 go build -o "$RUNNER_TEMP/cordon" ./cmd/cordon
          sudo install "$RUNNER_TEMP/cordon" /usr/local/bin/cordon
          sudo tee /etc/apparmor.d/cordon >/dev/null <<'PROFILE'
          abi <abi/4.0>,
          include <tunables/global>

          profile cordon "/usr/local/bin/cordon" flags=(unconfined) {
            userns,
          }
          PROFILE
          sudo apparmor_parser -r /etc/apparmor.d/cordon
          cordon doctor

      - name: Check out the change
        uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: change
          fetch-depth: 0
          persist-credentials: false

      - name: Write the host key
        env:
          KEY: ${{ secrets.CORDON_KEY }}
        run: |
          umask 077
          printf '%s\n' "$KEY" >"$RUNNER_TEMP/cordon.key"

      - name: Run confined, and verify
        working-directory: change
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          export CORDON_KEY_FILE="$RUNNER_TEMP/cordon.key"
          git show "$BASE:.github/cordon.sh" >"$RUNNER_TEMP/cordon.sh"
          # Put your agent's command in place of "make fix".
          bash "$RUNNER_TEMP/cordon.sh" "$BASE" "$RUNNER_TEMP/out" make fix

      - name: Keep the patch and the proof
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: cordon
          path: ${{ runner.temp }}/out
