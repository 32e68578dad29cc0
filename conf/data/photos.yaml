_target_: htl.data.Photos
root: null
target: null    # ROOT/target/<label>/*.jpg
test: null      # a fixed test set, in the target's form
bridge: null    # ROOT/bridge.csv: image,text
source: null    # ROOT/source.csv: label,text
corpus: null    # ROOT/corpus.jsonl.gz: {"text": ...}
corpora: {}     # further corpora, by name
unlabelled: null  # ROOT/unlabelled/*.jpg; or ROOT/unlabelled.csv: image
keywords: null  # ROOT/keywords.csv: label,keywords
classes: null   # the classes to read, as in [cat,dog]
bridge_kind: tagged_targets  # or paired, which reads a caption as a document
source_language: english
encoding: utf-8
options: {}     # for one role's table, as in data.options.source.text=body
skip_unreadable: false  # true passes over and counts broken rows and images
