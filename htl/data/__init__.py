"""From files to records."""

from htl.data.caltech_coco import CaltechCoco
from htl.data.layouts import DataSet, Photos, Texts
from htl.data.records import Records
from htl.data.toy import Toy

__all__ = ["CaltechCoco", "DataSet", "Photos", "Records", "Texts", "Toy"]
