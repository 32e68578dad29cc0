# @package _global_
# Webis-CLS-10 (Prettenhofer and Stein 2010) in its publisher's layout: LANGUAGE/DOMAIN/PART.review.
data:
  _target_: htl.data.Webis
  root: ???
  language: null  # de, fr or jp
  domain: null    # books, dvd or music
  pair: null      # both at once, as in de-books, for a sweep
  split: test     # train tests on half of train.review, and never opens test.review
  bridge: null    # a word list; by default MUSE's en-de.txt or the like, in or beside the root
  corpus: null    # English documents, for htlic and htlic_plus
  options: {}     # for those two, as in data.options.bridge.swap=true
  skip_unreadable: false  # true passes over and counts their broken rows
  shots: ${protocol.shots}
  seed: ${seed}

protocol:
  shots: 0        # training reviews of each class that keep their labels

# As for data=text.
method:
  bridge: all
  target_weight: 0.0625
  words_per_class: null
