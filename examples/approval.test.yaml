# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: approval.json
scenarios:
  - name: approved in time
    signals:
      - { task: decision, after: 2 days, output: { approved: true } }
    expect:
      output: { approved: true, expired: false }
      endedAfter: 2 days
      never: [expire]

  - name: nobody decides
    expect:
      output: { approved: false, expired: true }
      steps:
        - { task: decision, endedBy: timer }
        - { task: expire, after: 3 days }
