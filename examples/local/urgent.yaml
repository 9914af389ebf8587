name: urgent
queue: research
priority: 10
podSets:
  - {name: main, requests: {cpu: 2}, command: [echo, done]}
