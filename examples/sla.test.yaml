# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: sla.json
with: [office-calendar.json]
timeZone: Europe/Madrid
start: 2027-01-04 10:00
input: { ticketId: 7 }
scenarios:
  - name: nights and a holiday do not count
    expect:
      steps:
        - { task: escalate, at: 2027-01-07 10:00 }

  - name: a reply on the holiday is in time
    events:
      - { name: ticket.replied, key: 7, after: 2 days }
    expect:
      never: [escalate]
