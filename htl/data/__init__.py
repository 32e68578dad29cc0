"""From files to records."""

from htl.data.layouts import DataSet, Photos, Texts
from htl.data.records import Records
from htl.data.toy import Toy

__all__ = ["DataSet", "Photos", "Records", "Texts", "Toy"]
