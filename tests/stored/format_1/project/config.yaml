seed: 1
studies:
  - name: "t"
    data: "t.csv"
    formula: "y ~ ."
