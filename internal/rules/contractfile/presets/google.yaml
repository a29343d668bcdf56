# Gemini's API, with the key from the environment.
version: 1
network:
  allow: [generativelanguage.googleapis.com]
secrets:
  GEMINI_API_KEY:
    from: "env:GEMINI_API_KEY"
    hosts: [generativelanguage.googleapis.com]
    in: ["header:x-goog-api-key", "query:key"]
env:
  set: {GOOGLE_GENERATIVE_AI_API_KEY: "${GEMINI_API_KEY}"} # the name that opencode reads
