# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: payment.json
input: { orderId: 7 }
scenarios:
  - name: paid in time
    events:
      - { name: payment.received, key: 7, after: 36 hours, payload: { amount: 20 } }
    expect:
      output: { endedBy: event, amount: 20 }
      never: [release_order]

  - name: only another order is paid
    events:
      - { name: payment.received, key: 8, after: 1 hour }
    expect:
      steps:
        - { task: release_order, after: 3 days, input: { orderId: 7 } }
