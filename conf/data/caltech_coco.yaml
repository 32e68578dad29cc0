_target_: htl.data.CaltechCoco
root: null       # holds, or gets, the three folders below; null is a folder in the cache
download: false
classes: null    # null is the classes of the keywords
skip_unreadable: false  # true passes over and counts broken images
caltech:
  _target_: htl.data.downloads.Archive
  url: https://data.caltech.edu/records/nyy15-4j048/files/256_ObjectCategories.tar
  folder: 256_ObjectCategories
  md5: 67b4f42ca05d46448c6bb8ecd2220f6d
coco_images:
  _target_: htl.data.downloads.Archive
  url: http://images.cocodataset.org/zips/val2017.zip
  folder: val2017
  md5: null
coco_captions:
  _target_: htl.data.downloads.Archive
  url: http://images.cocodataset.org/annotations/annotations_trainval2017.zip
  folder: annotations
  md5: null
# Classes of both sets. Those whose word is part of another object's name are left out:
# dog (hot dog), bear (teddy bear), bat (baseball bat).
keywords:
  airplanes: airplane plane jet airliner
  computer-keyboard: keyboard
  elephant: elephant
  fire-hydrant: hydrant
  frisbee: frisbee
  giraffe: giraffe
  horse: horse pony
  hot-dog: hot-dog hotdog
  laptop: laptop
  microwave: microwave
  motorbikes: motorcycle motorbike
  refrigerator: refrigerator fridge
  school-bus: bus
  skateboard: skateboard
  teddy-bear: teddy
  tennis-racket: racket racquet
  touring-bike: bicycle
  umbrella: umbrella
  zebra: zebra
