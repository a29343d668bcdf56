# git and gh against GitHub, with the token that gh holds outside. Reads pass and writes ask.
# On loading, pushes and pull requests for the workspace's remotes are added.
version: 1
network:
  allow:
    - {host: github.com, methods: [GET, HEAD]}
    - {host: github.com, methods: [POST], paths: ["/*/*/git-upload-pack"]}
    - {host: github.com, approve: true, fallback: true}
    - {host: api.github.com, methods: [GET, HEAD]}
    - {host: api.github.com, methods: [POST], paths: [/graphql], graphql: [query]}
    - {host: api.github.com, approve: true, fallback: true}
    - {host: uploads.github.com, approve: true, fallback: true}
    - {host: codeload.github.com, methods: [GET, HEAD]}
    - {host: raw.githubusercontent.com, methods: [GET, HEAD]}
    - {host: objects.githubusercontent.com, methods: [GET, HEAD]}
    - {host: release-assets.githubusercontent.com, methods: [GET, HEAD]}
    - {host: media.githubusercontent.com, methods: [GET, HEAD]}
    - {host: github-cloud.githubusercontent.com, methods: [GET, HEAD]}
    - {host: github-cloud.s3.amazonaws.com, methods: [GET, HEAD]}
    # The address of an LFS upload does not say whose repository it is for.
    - {host: github-cloud.s3.amazonaws.com, approve: true, fallback: true}
    - {host: lfs.github.com, methods: [POST], paths: ["/*/*/objects/*/verify"]}
secrets:
  GH_TOKEN:
    from: "command:gh auth token --hostname github.com"
    hosts: [github.com, api.github.com, uploads.github.com, raw.githubusercontent.com]
env:
  set:
    GH_NO_UPDATE_NOTIFIER: "1"
    GIT_CONFIG_COUNT: "4"
    GIT_CONFIG_KEY_0: "url.https://github.com/.insteadOf"
    GIT_CONFIG_VALUE_0: "git@github.com:"
    GIT_CONFIG_KEY_1: "url.https://github.com/.insteadOf"
    GIT_CONFIG_VALUE_1: "ssh://git@github.com/"
    # The empty helper clears the others, which would store a placeholder that the next run cannot use.
    GIT_CONFIG_KEY_2: "credential.https://github.com.helper"
    GIT_CONFIG_VALUE_2: ""
    GIT_CONFIG_KEY_3: "credential.https://github.com.helper"
    GIT_CONFIG_VALUE_3: '!f() { test "$1" != get || printf "username=x-access-token\npassword=%s\n" "${GH_TOKEN}"; }; f'
