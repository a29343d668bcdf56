# An agent that measures a paper in a disposable sandbox, and proposes a post about it to the forum.
version: 1
name: paper-desk
environments: [production]
sandbox_tools: [shell]

secrets:
  FORUM_TOKEN: {from: "env:FORUM_TOKEN", hosts: ["127.0.0.1:7480"], plain_http: true}

targets:
  forum:
    http:
      url: "http://127.0.0.1:7480"
      headers: {authorization: "Bearer ${FORUM_TOKEN}"}
      idempotency_header: Idempotency-Key
    environment: production

tools:
  list_posts:
    target: forum
    effect: read
    why: The agent looks at what has been posted already
    request: GET /api/posts
    input: {type: object, properties: {}}
  propose_post:
    target: forum
    why: A post is public, so a person reads it first
    request: POST /api/posts
    input:
      type: object
      properties:
        title: {type: string, maxLength: 200, examples: [A paper]}
        body: {type: string, maxLength: 4000, examples: [It has 12 words.]}
      required: [title, body]
    text: [title, body]
