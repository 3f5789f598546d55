# Instance positives, on the same budget as the baselines beside it: the heads alone, and 16 variants of store scenes.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
objective:
  positives: instance
