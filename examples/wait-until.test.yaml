# yaml-language-server: $schema=../schemas/scenario.schema.json
definition: wait-until.json
scenarios:
  - name: a moment in another zone
    input: { date: 2030-03-04 09:00 Europe/Madrid }
    expect:
      endedAt: 2030-03-04 08:00 UTC

  - name: an ambiguous date is refused
    input: { date: 03/04/2030 }
    expect:
      status: FAILED
      reason: day-first
