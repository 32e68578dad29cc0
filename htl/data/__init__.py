"""Data sets, which read files into `Records`."""

from htl.data.caltech_coco import CaltechCoco
from htl.data.layouts import DataSet
from htl.data.office import Office
from htl.data.photos import Photos
from htl.data.precomputed import Features
from htl.data.records import Records
from htl.data.sib200 import Sib200
from htl.data.texts import Texts
from htl.data.toy import Toy
from htl.data.webis import Webis

__all__ = [
    "CaltechCoco",
    "DataSet",
    "Features",
    "Office",
    "Photos",
    "Records",
    "Sib200",
    "Texts",
    "Toy",
    "Webis",
]
