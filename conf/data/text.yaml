# @package _global_
data:
  _target_: htl.data.Texts
  root: null
  target: null    # ROOT/target.csv: label,text
  test: null      # a fixed test set, in the target's form
  bridge: null    # ROOT/bridge.csv: source,target
  source: null    # ROOT/source.csv: label,text
  corpus: null    # ROOT/corpus.jsonl.gz: {"text": ...}
  corpora: {}     # further corpora, by name
  unlabelled: null  # ROOT/unlabelled.csv: text; or ROOT/unlabelled/*.txt
  keywords: null  # ROOT/keywords.csv: label,keywords
  classes: null   # the classes to read, as in [sport,tech]
  bridge_kind: dictionary  # dictionary, paired, tagged_targets or tagged_sources
  source_language: english
  target_language: ???
  encoding: utf-8
  options: {}     # for one role's table, as in data.options.source.text=body
  skip_unreadable: false  # true passes over and counts broken rows

# The settings of Dai et al.'s cross-language experiment.
method:
  bridge: all
  target_weight: 0.0625
  words_per_class: null
