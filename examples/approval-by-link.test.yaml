# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: approval-by-link.json
input: { approver: ada@example.com }
scenarios:
  - name: answered after one reminder
    signals:
      - { task: answer, after: 30 hours, output: { decision: approve } }
    expect:
      output: { decision: approve }
      times: { send_mail: 2 }

  - name: never answered
    expect:
      output: { decision: null }
      endedAfter: 3 days
      times: { send_mail: 3 }
