# Each team asks for the whole fleet.
name: train
queue: research
copies: 16
labels: {demo: sweep}
podSets:
  - {name: main, requests: {cpu: 1}, command: [sleep, 600]}
---
name: report
queue: analytics
copies: 16
labels: {demo: sweep}
podSets:
  - {name: main, requests: {cpu: 1}, command: [sleep, 600]}
