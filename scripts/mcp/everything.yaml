# The tools, resources and prompts of the Go SDK's conformance server that the scenarios use.
version: 1
targets:
  everything: {mcp: {url: "http://127.0.0.1:7401/mcp"}, environment: sandbox}
tools:
  test_simple_text: {target: everything, approve: "false"}
  test_multiple_content_types: {target: everything, approve: "false"}
  test_image_content: {target: everything, effect: read}
  test_audio_content: {target: everything, effect: read}
  test_embedded_resource: {target: everything, effect: read}
  test_tool_with_logging: {target: everything, effect: read}
  test_tool_with_progress: {target: everything, effect: read}
  test_error_handling: {target: everything, effect: read}
  test_sampling: {target: everything, effect: read}
  test_elicitation: {target: everything, effect: read}
  json_schema_2020_12_tool: {target: everything, effect: read}
  test_x_mcp_header: {target: everything, effect: read}
resources:
  text: {target: everything, uri: "test://static-text"}
  binary: {target: everything, uri: "test://static-binary"}
  watched: {target: everything, uri: "test://watched-resource"}
  template: {target: everything, uri: "test://template/{id}/data"}
prompts:
  test_simple_prompt: {target: everything}
  test_prompt_with_arguments: {target: everything}
  test_prompt_with_embedded_resource: {target: everything, text: [resourceUri]}
  test_prompt_with_image: {target: everything}
