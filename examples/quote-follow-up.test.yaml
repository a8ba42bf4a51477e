# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: quote-follow-up.json
timeZone: Europe/Madrid
start: 2027-01-04 16:30
input: { quoteId: Q-1 }
scenarios:
  - name: still pending
    mocks:
      quote: { output: { status: pending } }
    expect:
      credits: 4
      steps:
        - { task: call, at: 2027-01-06 00:00, input: { title: Call the customer } }

  - name: accepted, but the first fetch fails
    mocks:
      quote:
        - { status: FAILED, reason: The CRM is down }
        - { output: { status: accepted } }
    expect:
      output: { quoteStatus: accepted }
      endedAt: 2027-01-06 00:01
      never: [call]
