# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: short-wait.json
input: { name: Ada }
expect:
  output: { greeting: "Hello, Ada" }
  endedAfter: 5 seconds
