"""Converts files and data frames to databases: source → format → `infer_schema` → builder.

`contents` reads the bytes of a file, `formats` parses them, `pipeline` and `schema` infer a `Description`, and
`builder` and `sequence_builder` apply it. All inference precedes the builders, so that the partitions of a scan can
share one description.
"""
