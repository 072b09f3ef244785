# The case studies, and a simulated one. docs/config.md describes every key.
seed: 1
mirrors: [../shared/data]  # folders to try before the network

studies:
  # Known truth: with these effects and this sigma, R² is 0.45.
  - name: simulated
    title: Simulated data with five true effects
    data:
      simulate:
        rows: 300
        predictors: 25
        correlation: 0.4
        levels: 3
        effects: {x1: 1.0, x2: -0.8, x3: 0.6, x4: -0.3, x5: 0.15}
        sigma: 1.32
    formula: y ~ .
    models:
      - default
      - {prior: {kind: normal, sd: 1}}
      - wide_normal
      - scaled_normal
      - horseshoe
      - r2d2
      - g

  # Gelman, Hill and Vehtari, Regression and Other Stories: "Bayesian R²".
  - name: toy
    title: Two toy regressions
    published: {source: ros}
    sampler: &precise {draws: 2000, min_ess: 2000}
    selection: false
    statistics: [least_squares]
    figures: {general: false, lines: [linear]}
    models:
      - name: linear
        data: data/toy_linear.csv
        formula: y ~ x
        prior: {kind: normal, mean: 1, sd: 0.2, intercept: {mean: 0, sd: 0.2}, sigma: flat}
      - name: logistic
        data: data/toy_logistic.csv
        formula: rvote ~ income
        family: bernoulli
        prior: &rstanarm_logit {kind: wide_normal, intercept: {mean: 0}}

  - name: mesquite
    incomplete: drop
    title: Leaf weight of mesquite bushes
    published: {source: ros}
    data:
      url: https://raw.githubusercontent.com/avehtari/ROS-Examples/06c47e3d682e271af2a57c4bfa447c25ad039902/Mesquite/data/mesquite.dat
      sha256: 62c5d1a30aeb26aea7288ef97f350eb073da5c6546fa08735a57c70f9e70585f
      credit: Gelman, Hill and Vehtari 2020
    derive:
      canopy_volume: diam1 * diam2 * canopy_height
      canopy_shape: diam1 / diam2
    formula: log(weight) ~ log(canopy_volume) + log(canopy_shape) + group
    standardise: columns
    sampler: *precise
    selection: false
    figures: {general: false}
    models:
      - {name: linear, prior: &rstanarm {kind: wide_normal, sigma: exponential}}

  - name: lowbwt
    incomplete: drop
    title: Birth weight
    published: {source: ros}
    data:
      url: https://raw.githubusercontent.com/avehtari/ROS-Examples/06c47e3d682e271af2a57c4bfa447c25ad039902/LowBwt/data/lowbwt.dat
      sha256: 18572bc4b2418eec67ec82a8e8b5814ee9ca2751daeb8519ccd40dca2a1c1085
      credit: Hosmer and Lemeshow 2000, © Wiley
    categorical: [race]
    standardise: columns
    sampler: *precise
    selection: false
    figures: {general: false}
    models:
      - name: logistic
        formula: low ~ age + lwt + race + smoke
        family: bernoulli
        prior: *rstanarm_logit
      - {name: linear, formula: bwt ~ age + lwt + race + smoke, prior: *rstanarm}

  - name: kidiq
    incomplete: drop
    title: Children's test scores, with and without noise predictors
    published: {source: ros}
    data:
      - url: https://raw.githubusercontent.com/avehtari/ROS-Examples/06c47e3d682e271af2a57c4bfa447c25ad039902/KidIQ/data/kidiq.csv
        sha256: 98d03585ae6fe802bc8de6a3dde42f5a93eb3ba8cf6fdd134d1d72ae4d2c79c8
        credit: Gelman, Hill and Vehtari 2020
      - data/kidiq_noise.csv
    standardise: columns
    sampler: *precise
    selection: false
    figures: {general: false, compare: [[linear, noise]]}
    models:
      - {name: linear, formula: kid_score ~ mom_hs + mom_iq, prior: *rstanarm}
      - name: noise
        formula: kid_score ~ mom_hs + mom_iq + noise1 + noise2 + noise3 + noise4 + noise5
        prior: *rstanarm

  - name: earnings
    incomplete: drop
    title: Earnings and height
    published: {source: ros}
    data:
      url: https://raw.githubusercontent.com/avehtari/ROS-Examples/06c47e3d682e271af2a57c4bfa447c25ad039902/Earnings/data/earnings.csv
      sha256: 53c39ea641452a52df365969035d844559236c34f09b6c2b0394d7cbea64ee4d
      credit: a 1990 survey, via Gelman, Hill and Vehtari 2020
    formula: (earn > 0) ~ height + male
    standardise: columns
    sampler: *precise
    selection: false
    figures: {general: false, compare: [[logit, probit]]}
    models:
      - {name: logit, family: bernoulli, prior: *rstanarm_logit}
      - name: probit
        family: bernoulli
        link: probit
        prior: {kind: wide_normal, sd: 3.99, intercept: {mean: 0, sd: 3.99}}  # 2.5 × 1.596
      - {name: log_linear, formula: log(earn) ~ height + male, where: earn > 0, prior: *rstanarm}

  # ISYE 6420, unit 7: "Brozek index prediction".
  - name: fat
    incomplete: drop
    title: Body fat
    published: {source: isye6420}
    data:
      url: https://raw.githubusercontent.com/areding/6420-pymc/a334216c0d9c84d1ace71d812c3b16be6a58b86c/data/fat.tsv
      sha256: a725dc3bcef37da4db3ff4cbc13692bd4cfec6dec04e2ac878e48c510174ff35
      credit: ISYE 6420; the index is that of Brozek et al. 1963
    sampler: *precise
    selection: false
    statistics: [br2, predictive]
    figures:
      labels: {y: Brozek index, X2: age, X3: weight, X4: height, X5: adipose, X6: neck, X7: chest,
        X8: abdomen, X9: hip, X10: thigh, X11: knee, X12: ankle, X13: bicep, X14: forearm, X15: wrist}
    models:
      - name: g_prior
        formula: y ~ .
        prior:
          kind: g
          g: 225
          include_intercept: true
          sigma: {kind: gamma_precision, shape: 0.01, rate: 0.01}
      - name: abdomen
        formula: y ~ X8
        prior:
          kind: normal
          sd: 31.6228  # precision 0.001
          centre: false
          intercept: {mean: 0, sd: 31.6228}
          sigma: {kind: gamma_precision, shape: 0.001, rate: 0.001}

  # Vehtari, Bayesian Workflow: "Student grades and variable selection".
  - name: student_math
    incomplete: drop
    title: Student grades in mathematics
    published:
      source: workflow
      selection: {terms: [failures, schoolsup, Medu, age, goout], shared: 3, sizes: [4, 7]}
    data: &students
      url: https://raw.githubusercontent.com/avehtari/ROS-Examples/06c47e3d682e271af2a57c4bfa447c25ad039902/Student/data/student-merged-all.csv
      sha256: 6a2e4874437312798e137903db0d4965519c5d692b57c2abba196b99bd850921
      credit: Cortez and Silva 2008
    missing: {G1mat: 0, G2mat: 0, G3mat: 0}
    derive:
      Gmat: row_median(G1mat, G2mat, G3mat)
    where: present(Gmat)
    formula: Gmat ~ . - G1por - G2por - G3por
    standardise: columns
    sampler: *precise
    models:
      - default
      - prior: {kind: wide_normal, sd: 2.5, sigma: &half_normal_3 {scale: 3}}
      - prior: {kind: scaled_normal, sigma: *half_normal_3}
      - prior: {kind: horseshoe, relevant: 6, sigma: *half_normal_3}
      - prior: {kind: r2d2, sigma: *half_normal_3}
    selection: &both_methods {max_terms: 20, kulprit_max_terms: 10, methods: [validated, kulprit]}
    figures:
      labels: {Gmat: median mathematics grade}
      pair: [Fedu, Medu]
      prior_zoom: [0.04, 0.42]
      truncated_sigma: {model: wide_normal, df: 3, scale: 3, lower: 5}

  - name: student_portuguese
    incomplete: drop
    title: Student grades in Portuguese
    published:
      source: workflow
      selection:
        terms: [failures, Dalc, Medu, studytime, schoolsup, health, address, sex]
        shared: 6
        sizes: [6, 10]
    data: *students
    missing: {G1por: 0, G2por: 0, G3por: 0}
    derive:
      Gpor: row_median(G1por, G2por, G3por)
    where: present(Gpor)
    formula: Gpor ~ . - G1mat - G2mat - G3mat
    standardise: columns
    sampler: *precise
    models:
      - prior: {kind: r2d2, sigma: *half_normal_3}
    selection: *both_methods
    figures:
      labels: {Gpor: median Portuguese grade}
