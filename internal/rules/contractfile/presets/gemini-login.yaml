# Gemini CLI, with the Google account that it is logged in to outside.
version: 1
extends: ["preset:gemini-base"]
files:
  settings: [~/.gemini/.env] # which may name the Google Cloud project
network:
  allow: # not the rest of Google Cloud, which the same token opens
    - cloudcode-pa.googleapis.com
    - {host: www.googleapis.com, methods: [GET], paths: [/oauth2/v2/userinfo]}
secrets:
  GOOGLE_CLOUD_ACCESS_TOKEN: {from: "login:gemini", hosts: [cloudcode-pa.googleapis.com, www.googleapis.com]}
env:
  pass: [GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_PROJECT_ID]
  set: {GOOGLE_GENAI_USE_GCA: "true"}
