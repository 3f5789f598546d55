# Ours: the default settings, under a name for `study compare`.
objective:
  positives: instance
