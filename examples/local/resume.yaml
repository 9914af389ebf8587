name: resume
queue: research
preferClusters: [lab]
upload: trainer
outputs: [checkpoint, model.txt]
podSets:
  - {name: main, requests: {cpu: 1}, command: [sh, train.sh]}
