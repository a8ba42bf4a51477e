# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: drip.json
timeZone: America/New_York
start: 2027-03-12 15:00
input: { customerId: 5, timeZone: America/New_York }
scenarios:
  - name: three mails, across a clock change
    expect:
      steps:
        - { task: morning, output: { date: "2027-03-13T09:00:00-05:00" } }
        - { task: morning, output: { date: "2027-03-15T09:00:00-04:00" } }
        - { task: send_mail__3, input: { day: 7 } }

  - name: a purchase stops it
    events:
      - { name: customer.bought, key: 5, after: 2 days }
    expect:
      status: TERMINATED
      reason: customer.bought
      times: { send_mail: 1 }
