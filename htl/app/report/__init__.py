"""The ``htl-report`` command: tables and figures from a sweep's folders."""
