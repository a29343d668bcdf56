# A research assistant for one account of the forum. It can read the forum and propose posts, and that is all:
# it has no network, never sees the account's token, and each post waits for a reviewer.
version: 1
name: forum-assistant

files:
  workspace: readonly # the papers that it was given to read
limits: {time: 10m, memory: 1GiB, processes: 128, disk: 64MiB}

secrets:
  FORUM_TOKEN: {from: "env:FORUM_TOKEN", hosts: ["127.0.0.1:7480"], plain_http: true}

targets:
  forum:
    http:
      url: "http://127.0.0.1:7480"
      headers: {authorization: "Bearer ${FORUM_TOKEN}"}
      idempotency_header: Idempotency-Key
    environment: sandbox

tools:
  list_posts:
    target: forum
    effect: read
    description: List the newest posts, without their text.
    why: The assistant checks that a paper has not been posted already
    request: GET /api/posts
    input: {type: object, properties: {before: {type: integer, minimum: 1}}}
  get_post:
    target: forum
    effect: read
    description: Read one post.
    why: The assistant reads what it answers or cites
    request: GET /api/posts/{id}
    input: {type: object, properties: {id: {type: integer, minimum: 1}}, required: [id]}
  propose_post:
    target: forum
    description: Propose a post in the account's name. Nothing is published until a reviewer agrees.
    why: A post is public and carries the account holder's name, so a person reads it first
    request: POST /api/posts
    input:
      type: object
      properties:
        title: {type: string, minLength: 1, maxLength: 200, examples: [A summary]}
        body: {type: string, minLength: 1, maxLength: 4000, examples: [What the paper found.]}
      required: [title, body]
    text: [title, body] # the forum follows no URL
    approval: {expires: 1h}
    cost: {posts: "1"}

budgets:
  actions: {per_run: 50}
  posts: {per_run: 3, per_day: 10}
