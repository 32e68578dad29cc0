defaults:
  - _self_
  - features: dense_sift
  - text_encoder: none
  - method: tlrisk_plus
  - data: toy
  - dissimilarity: ncos
  - loss: squared
  - solver: auto
  - control: none
  - loss@G.loss: null
  - loss@F.loss: null
  - regularizer@U.regularizer: null
  - regularizer@V.regularizer: null
  - regularizer@W.regularizer: null
  - tasks: all
  - command

# Every method's settings are declared here, so that one sweep can cross methods and settings.
# A method is given the ones that it takes. Typing one that no job reads is an error.
method:
  bridge: relevant      # a task's bridge rows: those that hold its keywords, or all
  svm_cost: 10.0        # LibSVM's C
  rank: 20              # htlic, pca, cca, aplsa: g
  tradeoff: 0.85        # htlic: lambda, the weight of G against F
  penalty: null         # htlic: gamma; null is 1, and htlic_plus chooses it on hidden rows
  start: spectral       # htlic: spectral or random
  max_iterations: 100   # htlic
  tolerance: null       # htlic: the relative decrease to stop at; null suits the loss
  target_weight: 1.0    # tlrisk: lambda, the weight of the labelled target instances
  words_per_class: 10   # tlrisk: source words kept by information gain; null keeps all
  images_per_word: null # tlrisk: K
  prior: null           # tlrisk: weights by class, as in '+method.prior={dog:1.1}'
  without: null         # tlrisk_plus, htlic_plus, propagation: ingredients to switch off
  ridge: 3.0            # cca
  image_weight: 0.2     # aplsa
  neighbours: 100       # tag
  logistic_cost: 10.0   # logistic, source_only: scikit-learn's C
  kept_anchors: 800     # asif: k
  exponent: 8.0         # asif: p
  folds: 5              # lowerbound

# HTLIC's relations and factors. A null takes the value of loss, method.tradeoff or method.penalty.
# G has visual words by tags, and F documents by tags. F.zeros=0 makes its zeros missing values.
# F.exact=true sums over all zeros, where a large F would be sampled. G.loss=poisson chooses a loss.
# A null bias is the method's own: htlic_plus has column biases, and htlic has none.
G: {loss: null, zeros: 1.0, exact: false, weight: null, row_bias: null, column_bias: null}
F: {loss: null, zeros: 1.0, exact: false, weight: null, row_bias: null, column_bias: null}
U: {regularizer: null, nonnegative: false, penalty: null}
V: {regularizer: null, nonnegative: false, penalty: null}  # V.regularizer=laplacian
W: {regularizer: null, nonnegative: false, penalty: null}
relations: {}           # further ones, by name
factors: {}

protocol:
  shots: 3              # labelled instances per class
  total_shots: null     # labelled instances per task, in place of shots
  repeats: 30
  ways: null            # classes per task, or all; null is 2, or all with data.test
  tasks: null           # named tasks, as in [[cat,dog],[cat,fox]]
  validation_classes: null  # classes set aside for tuning: a list, or how many
  holdout: 0.0          # the share of bridge rows and corpus entries hidden, to measure rankings
  transductive: false   # true lets the tested instances serve as unlabelled ones

sample:                 # random subsets, drawn with the seed
  documents: null       # of the corpus
  bridge_rows: null     # for each task
  tags: null            # of each bridge row
  irrelevant: 0.0       # the share of a task's bridge rows replaced by unrelated ones

log:
  accuracy_by_iteration: false
  predictions: false    # write predictions.csv.gz

report:                 # what htl-report makes of a sweep
  title: null
  metric: accuracy      # accuracy, error, balanced_accuracy, macro_f1, or a ranking measure such as tags_map

published_words: 512    # the codebook size that +preset=paper uses

text:
  weighting: tfidf      # tfidf or counts
  stop_words: true
  min_count: 2

seed: 0
device: auto            # auto, cpu, cuda or cuda:N
cache_dir: null         # null is HTL_CACHE_DIR, or else the user's cache folder
