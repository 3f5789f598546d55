"""Every input format becomes a list of `Record`.

`reading` is the way in. It parses the data's name (`spec`), has a module of `formats` turn the file into rows of
cells, and hands those to `rows`, which makes the records. Folders of images (`folders`) and shards (`shards`) are
the other two kinds of source.
"""
